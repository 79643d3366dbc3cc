#!/bin/sh
# Renders frames 1 to $1. On notice it finishes the frame in hand, and leaves.
last=$1
next=$(sed -n 's/^next_frame=//p' "$JOBD_ATTRS" 2>/dev/null)
next=${next:-1}
trap 'leave=yes' TERM

while [ "$next" -le "$last" ]; do
    [ -z "$leave" ] || exit 75
    sleep 1 # The renderer goes here.
    echo "frame $next, attempt $JOBD_ATTEMPT" >>frames.txt
    next=$((next + 1))
    printf 'next_frame=%d\nprogress=%d\n' "$next" $((100 * (next - 1) / last)) >"$JOBD_ATTRS.new"
    mv "$JOBD_ATTRS.new" "$JOBD_ATTRS"
done
