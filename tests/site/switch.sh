#!/bin/bash
# Holds the network namespace of a site's bridges. Once stdin closes, as it does when a test run is
# killed, it removes what the site leaves behind. Each host's keeper kills that host by itself.
# Usage: switch.sh SITE_DIRECTORY CGROUP
echo ready
cat >/dev/null
for _ in {1..300}; do
    [[ -d $2 ]] || break
    # A job that Slurm has frozen does not die until it is thawed.
    find "$2" -name freezer.state -exec sh -c 'echo THAWED >"$0"' {} \;
    find "$2" -depth -type d -delete || sleep 0.1
done 2>/dev/null
rm -rf --one-file-system "$1"
