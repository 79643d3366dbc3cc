# Ending the attempt's processes.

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

# Sets `members` to the command and its process group, `strays` to others with its token, and
# `helpers` to the rest of its sessions, such as the process that serves a container's image.
find_survivors() {
    members='' strays='' helpers='' unsure=''
    if [ "$group" ] && { kill -0 "-$group" || kill -0 "$group"; } 2>/dev/null; then
        # State, parent, group. A zombie counts only while it has other threads.
        threaded="Z [0-9]+ $group ([^ ]+ ){14}([2-9]|[0-9]{2,})"
        search stat "(^$group .*\) [^Z]|\) ([^Z] [0-9]+ $group|$threaded)) [^)]*\$" || return
        members=${found# }
    fi
    [ "$members" ] || group='' # From now on the number may be someone else's.
    search environ "(^|[^A-Za-z0-9_=])JOBD_(WORKER_)?TOKEN=$token(\$|[^A-Za-z0-9])" || return
    for pid in $found; do
        case " $members" in *" $pid "*) continue ;; esac
        if ! ids=$(native_ids "$pid"); then
            unsure=yes # It has just ended, or is in the middle of an exec.
        elif of_another_job $ids; then
            has_spared=yes
        else
            case $ids in
            *"JOBD_WORKER_TOKEN=$token"*) add_from_worker "$pid" ;;
            *) strays="$strays $pid" ;;
            esac
        fi
    done
    in_use=''
    for session in $sessions; do
        search stat "\) [^Z] [0-9]+ [0-9]+ $session [^)]*\$" || return
        [ "$found" = ' ' ] || in_use="$in_use $session"
        for pid in $found; do
            case " $members$strays " in *" $pid "*) ;; *) helpers="$helpers $pid" ;; esac
        done
    done
    sessions=$in_use
    # Another job's processes come and go all the time, and must not hold this one up.
    [ -z "$unsure" ] || [ "$has_spared$members$strays" ]
}

# A worker's job is in its runner's session, where it is found even if it has dropped the token.
add_from_worker() {
    read -r stat <"/proc/$1/stat" && set -- "$1" ${stat##*) }
    # A runner hears first, or it could take its job's answer to the signal for a result.
    if [ "$1" = "${5-}" ]; then strays=" $1$strays"; else strays="$strays $1"; fi
    case ${5-} in '' | 0 | *[!0-9]*) return ;; esac
    case " $sessions " in *" $5 "*) ;; *) sessions="$sessions $5" ;; esac
} 2>/dev/null

# Prints the token of the process $1, and the ids that batch systems have given it.
native_ids() {
    LC_ALL=C tr '\000\n\t *?[' '\n______' <"/proc/$1/environ" |
        LC_ALL=C grep -E "JOBD_(WORKER_)?TOKEN=|^($id_variables)=."
} 2>/dev/null

# A job that the command has submitted inherits the token, but gets an id of its own.
of_another_job() {
    own_ids=${own_ids:-$newline$(native_ids $$)$newline$given_ids$newline}
    for id; do
        # A job in a worker has an id that no batch system would give.
        case $id in *JOBD_TOKEN=* | *JOBD_WORKER_TOKEN=* | *=jobd-*) continue ;; esac
        # A task may have been told its array's id with its own number after a dot. Grid Engine
        # gives a parallel job's remote tasks folders inside the job's.
        case $own_ids in
        *"$newline$id$newline"* | *"$newline$id."* | *"$newline${id%/*}$newline"*) ;;
        *) return 0 ;;
        esac
    done
    return 1
}

signal_survivors() {
    [ -z "$group" ] || kill "-$1" "-$group" || kill "-$1" "$group"
    [ -z "$strays" ] || kill "-$1" $strays
} 2>/dev/null

# Returns once no process of the attempt is left, however long that takes.
sweep() {
    group=$child sessions=$child deadline='' empty=0 pause=0.01 own_ids='' has_spared=''
    [ "$stopped" != signal ] || kill_grace=${stop_grace:-$kill_grace}
    [ "$status" ] || [ -z "$child" ] || await_start "$child"
    # One look can miss a process in the middle of a fork or an exec.
    while [ "$empty" -lt 2 ]; do
        if find_survivors && [ -z "$members$strays$helpers" ]; then
            empty=$((empty + 1))
            continue
        fi
        empty=0
        tick
        # This goes out once, which spares what a job starts in order to save its work.
        if [ -z "$deadline" ] && [ "$members$strays$helpers" ]; then
            deadline=$((now + kill_grace))
            signal_survivors "$ends_with"
            signal_survivors CONT
        elif [ "$deadline" ] && [ "$now" -ge "$deadline" ]; then
            strays=$strays$helpers
            signal_survivors KILL
        fi
        # These go last, since the others may need them in order to save their work.
        [ "$members$strays" ] || [ -z "$helpers" ] || kill -TERM $helpers 2>/dev/null
        case " $members" in *" $child "*) told_to_stop ;; esac
        sleep "$pause" 2>/dev/null || sleep 1
        pause=0.1
    done
}
