# The frame: claims one attempt, runs its command, ends whatever that leaves, and writes .EXITED.
#
# It needs POSIX sh and Linux's /proc, and uses flock and setsid where they exist. frame.py puts
# the settings above this text, and each attempt's data in files beside it.
#
# Descriptors: 3 and 4 are the job's output, 7 and 8 the pipe to the watchdog, and 9 the lock.

signals="HUP INT QUIT TERM USR1 USR2 ALRM PIPE XCPU XFSZ $stop_signals"
newline='
'
child='' status='' stopped='' received='' error='' began='' wall='' cpu='' finished=''
heeded='' noticed=''

die() {
    printf 'jobd: %s\n' "$1" >&2
    exit 1
}

# Sets `now`, in hundredths of a second, from a clock that nobody can set.
tick() {
    read -r now _ </proc/uptime
    now=$((${now%.*} * 100 + 1${now#*.} - 100))
}

# Markers

# Prints a marker from KEY=VALUE arguments. Empty values are left out.
marker() {
    text='jobd-marker 1'
    for rest; do
        [ "${rest#*=}" ] || continue
        text=$text$newline
        while [ "${rest#*"$newline"}" != "$rest" ]; do
            text="$text${rest%%"$newline"*}$newline "
            rest=${rest#*"$newline"}
        done
        text=$text$rest
    done
    at=$(date +%s.%N) # Not every date knows %N.
    printf '%s\nat=%s\nend\n' "$text" "${at%.*[!0-9]*}"
}

# Succeeds if the marker $1 is there. A host remembers a name that it looked up too early as
# missing, but it lists afresh.
marked() {
    for listed in "$dir"/.[!.]*; do
        [ "$listed" != "$dir/$1" ] || return 0
    done
    return 1
}

# Returns only to the one frame that may run the command.
claim() {
    [ -d "$dir" ] || die "the job directory $dir does not exist"
    ! marked .STARTED || exit 0
    # The lock comes first, so whoever sees the claim and a free lock knows that we have left.
    exec 9<>"$dir/.LOCK"
    locked=''
    flock -s 9 2>/dev/null || locked=no
    host=$(uname -n)
    read -r boot_id </proc/sys/kernel/random/boot_id
    read -r unique </proc/sys/kernel/random/uuid
    draft=$dir/.draft.$$.$unique
    [ "${#node_list}" -le 30000 ] || node_list='?' # A longer one could make the claim unreadable.
    # Until it has been emptied, a file that the job named may hold another run's output.
    truncates=''
    for file in "$stdout" "$stderr"; do
        case $file in "$home"/*) ;; *) truncates=$truncate ;; esac
    done
    marker maker=frame "host=$host" "node=$node" "nodes=$node_list" "boot_id=$boot_id" \
        "locked=$locked" "stdout=${expanded:+$stdout}" "stderr=${expanded:+$stderr}" \
        "truncates=$truncates" >"$draft" && ln "$draft" "$dir/.STARTED" 2>/dev/null
    # Over NFS, ln can report a failure although it made the link.
    [ "$draft" -ef "$dir/.STARTED" ] && return
    rm -f "$draft"
    marked .STARTED || die "cannot write the claim in $dir"
    exit 0
}

# Sets `mounts` to each kind of mount here, from which jobd tells for how long this node caches.
list_mounts() {
    mounts=$newline
    while read -r _ _ kind options _; do
        case $kind in nfs | nfs4) ;; *) options=${options%%,*} ;; esac
        case $mounts in
        *"$newline$kind $options$newline"*) ;;
        *) mounts="$mounts$kind $options$newline" ;;
        esac
    done </proc/self/mounts
    [ "${#mounts}" -le 30000 ] || mounts='' # A longer one could make the marker unreadable.
}

size_of() {
    [ -f "$1" ] && stat -Lc %s -- "$1"
} 2>/dev/null

write_exit() {
    # Closing sends the output to the file server, and its sizes tell a reader when it has it all.
    exec 3>&- 4>&-
    [ ! -f "$attrs" ] || [ -h "$attrs" ] || ln "$attrs" "$dir/.ATTRS" 2>/dev/null
    list_mounts
    code=$status signal=''
    if [ "${status:-0}" -gt 128 ] && [ "$status" -le 192 ]; then
        code='' signal=$((status - 128))
    fi
    marker "code=$code" "signal=$signal" "stopped=$stopped" "received=$received" "error=$error" \
        "cpu_seconds=${cpu:+${cpu}e-2}" "wall_seconds=${wall:+${wall}e-2}" "noticed=$noticed" \
        "stdout_bytes=$(size_of "$stdout")" "stderr_bytes=$(size_of "$stderr")" "mounts=$mounts" \
        >"$dir/.draft.exit" && mv -f "$dir/.draft.exit" "$dir/.EXITED"
}

# Notice

# kill would also succeed on a command that has exited and not been waited for.
command_runs() {
    read -r stat <"/proc/$child/stat" && case ${stat##*) } in Z*) false ;; esac
} 2>/dev/null

# Acts on .VACATE, once. The top process alone gets the signal, so that its child can finish.
heed_vacate() {
    [ -z "$heeded" ] && marked .VACATE || return
    heeded=yes
    [ "$notice_signal" ] && command_runs && kill "-$notice_signal" "$child" || return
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

# Ending processes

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

# Sets `found` to the processes whose file /proc/PID/$1 matches $2. Fails if it could not look.
search() {
    found=' '
    files=$(LC_ALL=C grep -lsE -e "$2" /proc/[0-9]*/"$1")
    [ $? -le 2 ] || return
    for file in $files; do
        file=${file#/proc/}
        found="$found${file%/*} "
    done
}

# Sets `members` to the command and its process group, and `strays` to others with its token.
find_survivors() {
    members='' strays=''
    if [ "$group" ] && { kill -0 "-$group" || kill -0 "$group"; } 2>/dev/null; then
        # State, parent, group. A zombie counts only while it has other threads.
        threaded="Z [0-9]+ $group ([^ ]+ ){14}([2-9]|[0-9]{2,})"
        search stat "(^$group .*\) [^Z]|\) ([^Z] [0-9]+ $group|$threaded)) [^)]*\$" || return
        members=${found# }
    fi
    [ "$members" ] || group='' # From now on the number may be someone else's.
    search environ "(^|[^A-Za-z0-9_=])JOBD_TOKEN=$token(\$|[^A-Za-z0-9])" || return
    for pid in $found; do
        case " $members" in *" $pid "*) ;; *) strays="$strays $pid" ;; esac
    done
}

signal_survivors() {
    [ -z "$group" ] || kill "-$1" "-$group" || kill "-$1" "$group"
    [ -z "$strays" ] || kill "-$1" $strays
} 2>/dev/null

# Returns once no process of the attempt is left, however long that takes.
sweep() {
    group=$child deadline='' empty=0 pause=0.01
    # One look can miss a process in the middle of a fork or an exec.
    while [ "$empty" -lt 2 ]; do
        if find_survivors && [ -z "$members$strays" ]; then
            empty=$((empty + 1))
            continue
        fi
        empty=0
        tick
        # TERM goes out once, which spares what a job starts in order to save its work.
        if [ -z "$deadline" ]; then
            deadline=$((now + kill_grace))
            signal_survivors TERM
            signal_survivors CONT
        elif [ "$now" -ge "$deadline" ]; then
            signal_survivors KILL
        fi
        case " $members" in *" $child "*) told_to_stop ;; esac
        sleep "$pause" 2>/dev/null || sleep 1
        pause=0.1
    done
}

# The watchdog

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

# The command

refuse() {
    status=$1 error=$2
    # `jobd run` passes this file to a terminal, so what could act on one is taken out.
    controls=$(printf '[\001-\011\013-\037\177]|\302[\200-\237]')
    { printf 'jobd: %s' "$error" | tr '\n' '?' && echo; } | LC_ALL=C sed -E "s/$controls/?/g" 2>/dev/null >&4
    return 1
}

# Opens the file $2 for appending, as descriptor $1.
open_output() {
    case $2 in "$home"/*) ;; *) umask 022 ;; esac
    # A host that remembers the name as missing can fail to open it, until it has listed the folder.
    [ -e "$2" ] || { true >>"$2"; } 2>/dev/null || : "${2%/*}"/*
    { [ -z "$truncate" ] || true >"$2"; } 2>/dev/null && eval "command exec $1>>\"\$2\"" || {
        why=$({ true >>"$2"; } 2>&1)
        refuse 126 "cannot open the output file $2: ${why##*: }"
    }
    umask 077
    [ -z "$error" ]
}

open_outputs() {
    open_output 4 "$stderr" && open_output 3 "$stdout" || return
    [ -z "$truncates" ] || true >"$dir/.OPENED" || true # Without it, the output is merely late.
}

enter_cwd() {
    cd -P "$cwd" 2>/dev/null && return
    [ -e "$cwd" ] || refuse 127 "the directory $cwd does not exist" || return
    refuse 126 "cannot enter the directory $cwd"
}

# Looks as env will, since afterwards env's 127 could not be told from the program's own.
find_program() {
    case $program in */*) places=: ;; *) places=$search_path: ;; esac
    seen=''
    while [ "$places" ]; do
        place=${places%%:*} places=${places#*:}
        file=${place:+$place/}$program
        [ -f "$file" ] && [ -x "$file" ] && return
        [ ! -e "$file" ] || seen=$file
    done
    [ "$seen" ] || refuse 127 "the program $program was not found" || return
    refuse 126 "the program $seen is not executable"
}

# Runs in a child, and becomes the command. Its arguments are NAME=VALUE... PROGRAM ARGUMENT...
become_command() {
    # Said from here, so that the watchdog hears it even if the frame dies at once.
    read -r pid _ </proc/self/stat
    echo "child=$pid" >&8
    . "$submission/environment.$environment"
    unset $hidden
    umask 022
    trap - INT QUIT
    for name in $ignored_signals; do
        trap '' "$name"
        default_signals=${default_signals:+$default_signals --ignore-signal=$name}
    done
    [ -z "$shared_session" ] || setsid=''
    exec $setsid env $default_signals -- "$@" </dev/null >&3 2>&4 3>&- 4>&- 8>&-
}

on_signal() {
    case " $stop_signals " in
    *" $1 "*) received=$1 ;;
    # The command is the frame's only background job, and $! names it even before `child` does.
    *) [ -z "$forward_signals" ] || [ -z "$!" ] || kill "-$1" "$!" 2>/dev/null ;;
    esac
}

# Sets `status` once the command has exited. Fails if a signal cut the wait short.
reap() {
    wait "$child"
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
    until
        heed_vacate
        [ "$received" ] || reap || told_to_stop
    do :; done
    told_to_stop || await_stop_signal
    # That settles how it ended. No signal may now disturb the sweep or the tools that it runs.
    trap '' $signals URG
    echo "status=$status stopped=$stopped" >&8
    [ "$stopped" != signal ] || [ -z "$eviction_grace" ] || sit_out_eviction
    [ "$status" ] && tick && wall=$((now - began))
    sweep
    [ "$status" ] || { reap && tick && wall=$((now - began)); }
    read -r stat </proc/$$/stat
    set -- ${stat##*) }
    cpu=$((${14} + ${15})) # Of the children that were waited for.
}

# Main

# Whatever carries a token is swept with that attempt, and the frame is part of none.
if [ "${JOBD_TOKEN+set}" ]; then
    unset JOBD_TOKEN
    exec "$submission/frame" "$@"
fi
role=${1-} frame=${2-} dir=''
umask 077
setsid=setsid
command -v setsid >/dev/null || setsid=''

case $slot in '' | *[!0-9]*) slot=0 ;; *) slot=$((slot - first_slot)) ;; esac
for first in $launch_files; do
    [ "$first" -gt "$slot" ] || launches=$first
done
. "$submission/launches.${launches:-0}"
[ "$dir" ] || die "the submission $submission has no slot $slot"

if [ "$stdout_name" ]; then
    [ ! -d "$stdout" ] || stdout=${stdout%/}/$stdout_name expanded=yes
    [ ! -d "$stderr" ] || stderr=${stderr%/}/$stderr_name expanded=yes
fi

if [ "$role" = watchdog ]; then
    watchdog "$frame"
    exit
fi

for name in $signals; do trap "on_signal $name" "$name"; done
trap : URG
exec 4>&-
claim
start_watchdog && ! told_to_stop && open_outputs && enter_cwd && find_program && run_command "$@"
trap '' $signals
[ "$child" ] || told_to_stop # A stop may be what spoiled the start.
write_exit && echo finished=yes 2>/dev/null >&8

# Grid Engine would run the job again after 99, and park it after 100.
case $status in '' | 99 | 100) exit 1 ;; *) exit "$status" ;; esac
