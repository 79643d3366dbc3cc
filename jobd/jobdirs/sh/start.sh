# The frame: claims one attempt, runs its command, ends whatever that leaves, and writes .EXITED.
#
# It needs POSIX sh and Linux's /proc, and uses flock and setsid where they exist. frame.py joins
# the files of this folder, puts the settings above them, and each attempt's data in files beside.
#
# Descriptors: 3 and 4 are the job's output, 7 and 8 the pipe to the watchdog, and 9 the lock.

signals="HUP INT QUIT TERM USR1 USR2 ALRM PIPE XCPU XFSZ $stop_signals $warning_carrier"
newline='
'
child='' status='' stopped='' received='' error='' began='' wall='' cpu='' finished=''
heeded='' noticed='' warned='' cause='' begun='' pending=''

die() {
    printf 'jobd: %s\n' "$1" >&2
    exit 1
}

# Sets `now`, in hundredths of a second, from a clock that nobody can set.
tick() {
    read -r now _ </proc/uptime
    now=$((${now%.*} * 100 + 1${now#*.} - 100))
}
