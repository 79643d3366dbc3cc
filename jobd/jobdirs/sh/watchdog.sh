# The watchdog, which finishes the work of a frame that is killed.

# It is no descendant of the frame and has its own session, so what kills the frame misses it.
start_watchdog() {
    mkfifo "$dir/.pipe" && command exec 8<>"$dir/.pipe" 7<"$dir/.pipe" || {
        refuse 126 "cannot make a named pipe in $dir"
        return
    }
    rm -f "$dir/.pipe" "$draft"
    (
        trap '' $signals
        $setsid "$submission/frame" watchdog $$ 8>&- </dev/null >/dev/null 2>&1 &
    )
    exec 7<&-
}

# Stops the command's group while the frame $1 is stopped, which the frame itself cannot do.
mirror_suspension() {
    sent=CONT
    while sleep 1 && read -r stat <"/proc/$1/stat"; do
        case ${stat##*) } in T*) due=STOP ;; *) due=CONT ;; esac
        [ "$due" = "$sent" ] || kill "-$due" "-$child"
        sent=$due
    done
}

# Runs the driver's command whenever the job has published another percentage.
relay_progress() {
    percentage='^ *progress *= *0*([0-9]{1,2}(\.[0-9]+)?|100(\.0+)?) *%? *$' relayed=''
    while sleep 1; do
        [ -f "$attrs" ] && [ ! -h "$attrs" ] || continue
        # With all but printable ASCII dropped, every encoding reads the same.
        progress=$(tail -c 65536 "$attrs" | LC_ALL=C tr -cd '\n -~' |
            sed -nE "s/$percentage/\1/ip" | tail -n 1)
        [ "$progress" ] && [ "$progress" != "$relayed" ] || continue
        relayed=$progress
        (export progress && eval "$progress_command")
    done
}

# Hears what the frame knows, and finishes its work if the pipe closes too early.
watchdog() {
    # sh cannot wait with a time-out, so this wakes the frame to look at its markers.
    while sleep "$poll_interval" && kill -URG "$1"; do :; done 7<&- 9>&- &
    loops=$!
    if [ "$progress_command" ]; then
        relay_progress 7<&- 9>&- &
        loops="$loops $!"
    fi
    while read -r news <&7; do
        eval "$news"
        if [ "$follow_suspension" ] && [ "$news" = "child=$child" ]; then
            mirror_suspension "$1" 7<&- 9>&- &
            loops="$loops $!"
        fi
    done
    kill -KILL $loops
    if [ -z "$finished" ]; then
        [ "$status" ] || told_to_stop || stopped=signal
        sweep
        write_exit
    fi
    exec 9>&-
    kill -KILL -$$ # Its own group, for the sake of the last sleep.
}
