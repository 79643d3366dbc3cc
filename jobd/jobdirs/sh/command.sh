# Running the command.

# Runs in a child, and becomes the command. Its arguments are NAME=VALUE... PROGRAM ARGUMENT...
become_command() {
    # Said from here, so that the watchdog hears it even if the frame dies at once.
    read -r pid _ </proc/self/stat
    echo "child=$pid" >&8
    [ -z "$stdin_variable" ] ||
        set -- "$stdin_variable=$stdin" "$stdout_variable=$stdout" "$stderr_variable=$stderr" "$@"
    . "$submission/environment.$environment"
    unset $hidden JOBD_BEFORE_PROLOGUE JOBD_PROLOGUE_AT
    umask "$job_umask"
    trap - INT QUIT
    for name in $ignored_signals; do
        trap '' "$name"
        default_signals=${default_signals:+$default_signals --ignore-signal=$name}
    done
    [ -z "$shared_session" ] || setsid=''
    exec <"$stdin" >&3 2>&4 3>&- 4>&- 8>&-
    set_limits
    exec $setsid env $default_signals -- "$@"
}

# Sets `status` once the command has exited. Fails if a signal cut the wait short.
reap() {
    $waiting
    first=$?
    if [ "$first" -gt 128 ]; then
        [ ! -d "/proc/$child" ] || return
        # Both may have happened. 127 means that the first wait had the answer.
        wait "$child"
        second=$?
        [ "$second" = 127 ] || first=$second
    fi
    status=$first
} 2>/dev/null

run_command() {
    default_signals=--default-signal
    env --default-signal true 2>/dev/null || default_signals=''
    if marked .VACATE; then
        noticed=true
        return
    fi
    tick
    began=$now
    become_command "$@" &
    child=$!
    # On a network mount a tool that inherited these would wait at its exit for the job's output.
    exec 3>&- 4>&-
    for name in $pending; do pass_on "$name"; done
    until
        waiting="wait $child"
        told_to_stop || { heed_vacate; reap; }
    do :; done
    told_to_stop || await_stop_signal
    # That settles how it ended. No signal may now disturb the sweep or the tools that it runs.
    trap '' $signals URG
    echo "status=$status stopped=$stopped warned=$warned" >&8
    [ "$stopped" != signal ] || [ -z "$eviction_grace" ] || sit_out_eviction
    [ "$status" ] && tick && wall=$((now - began))
    sweep
    waiting="wait $child"
    [ "$status" ] || { reap && tick && wall=$((now - began)); }
    read -r stat </proc/$$/stat
    set -- ${stat##*) }
    cpu=$((${14} + ${15})) # Of the children that were waited for.
}
