# Notice, warnings and orders to stop.

# kill would also succeed on a command that has exited and not been waited for.
command_runs() {
    read -r stat <"/proc/${1:-$child}/stat" && case ${stat##*) } in Z*) false ;; esac
} 2>/dev/null

# Until its program has been started the command $1 is a shell, setsid or env, and a signal could
# meet the frame's own traps and be dropped.
has_begun() {
    [ "$begun" ] || case $(tr '\000' ' ' <"/proc/$1/cmdline") in
    '' | *"$submission/frame"* | *" JOBD_TOKEN=$token "*) false ;;
    *) begun=yes ;;
    esac
} 2>/dev/null

# Succeeds if the command $1 runs, once it can be signalled.
await_start() {
    tries=0
    while [ "$tries" -lt 500 ] && command_runs "$1" && ! has_begun "$1"; do
        sleep 0.01 || sleep 1
        tries=$((tries + 1))
    done
    command_runs "$1"
} 2>/dev/null

# The command is the frame's only background job, and $! names it even before `child` does.
pass_on() {
    if [ -z "$!" ]; then
        pending="$pending $1"
    elif await_start "$!"; then
        kill "-$1" "$!"
    fi
} 2>/dev/null

# Acts on .VACATE, once. The top process alone gets the signal, so that its child can finish.
heed_vacate() {
    [ -z "$heeded" ] && marked .VACATE || return
    heeded=yes
    [ "$notice_signal" ] && await_start "$child" && kill "-$notice_signal" "$child" || return
    noticed=true
    echo noticed=true >&8
} 2>/dev/null

# The batch system wants its slot back, so the command gets notice and time to leave.
sit_out_eviction() {
    true >>"$dir/.VACATE"
    heed_vacate
    tick
    deadline=$((now + eviction_grace))
    while command_runs && tick && [ "$now" -lt "$deadline" ] && [ "$stopped" = signal ]; do
        sleep 0.1 2>/dev/null || sleep 1
        told_to_stop
    done
}

# Sets `stopped`, and succeeds, if the job has been told to end.
told_to_stop() {
    if marked .CANCEL; then
        stopped=cancel
    elif [ "$received" ]; then
        stopped=${stopped:-signal}
    fi
    [ "$stopped" ]
}

# A batch system signals processes one by one, so the command may only have had its turn first.
await_stop_signal() {
    sleep 0.05 2>/dev/null
    [ -z "$received" ] || told_to_stop
}

# A trap can run between any test and the wait after it, so it takes away the wait itself.
look_again() {
    waiting='return 1'
}

on_signal() {
    case " $stop_signals " in
    *" $1 "*) received=$1 && look_again ;;
    *)
        if [ "$1" = "$warning_carrier" ]; then
            warned=true
            pass_on "$warning_signal"
        elif [ "$forward_signals" ] || [ -z "$!" ] || ! has_begun "$!"; then
            pass_on "$1"
        fi
        ;;
    esac
}
