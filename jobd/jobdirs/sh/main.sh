# What the frame does, in order.

# Whatever carries a token is swept with that attempt, and the frame is part of none.
if [ "${JOBD_TOKEN+set}" ]; then
    unset JOBD_TOKEN
    exec "$submission/frame" "$@"
fi
role=${1-} frame=${2-} dir=''
umask 077
setsid=setsid
command -v setsid >/dev/null || setsid=''

# These are the variables from before any prolog, and from after it.
baseline=${baseline:-${JOBD_BEFORE_PROLOGUE:+$newline$JOBD_BEFORE_PROLOGUE$newline}} present=''
[ -z "$baseline" ] || [ "$role" = watchdog ] || present=$newline$(env)

case $slot in '' | *[!0-9]*) slot=0 ;; *) slot=$((slot - first_slot)) ;; esac
for first in $launch_files; do
    [ "$first" -gt "$slot" ] || launches=$first
done
. "$submission/launches.${launches:-0}"
[ "$dir" ] || die "the submission $submission has no slot $slot"

if [ "$stdout_name" ]; then
    ! is_folder "$stdout" || stdout=${stdout%/}/$stdout_name expanded=yes
    ! is_folder "$stderr" || stderr=${stderr%/}/$stderr_name expanded=yes
fi

if [ "$role" = watchdog ]; then
    watchdog "$frame"
    exit
fi

for name in $signals; do trap "on_signal $name" "$name"; done
trap look_again URG
exec 4>&-
claim
start_watchdog && ! told_to_stop && open_outputs && enter_cwd && find_input && find_program &&
    run_command "$@"
trap '' $signals
[ "$child" ] || told_to_stop # A stop may be what spoiled the start.
write_exit && echo finished=yes 2>/dev/null >&8

# Grid Engine would run the job again after 99, and park it after 100.
case $status in '' | 99 | 100) exit 1 ;; *) exit "$status" ;; esac
