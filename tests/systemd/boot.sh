#!/bin/sh -e
# boot.sh SCRATCH OPT LIBRARIES: becomes systemd, as process 1 of namespaces that are already private.
# Whatever systemd or an installation writes to is covered first, so that the host stays as it is.
scratch=$1
mount --bind "$2" /mnt
mount --bind -o ro "$3" /mnt/libraries
mount --rbind /mnt /opt
mount -t overlay -o "lowerdir=/etc,upperdir=$scratch/upper,workdir=$scratch/work" overlay /etc
for place in /run /var/lib /var/log /var/tmp /srv /home /usr/local/bin /sys/fs/cgroup \
    /etc/systemd/system /etc/systemd/user /usr/lib/systemd/system-generators; do
    mount -t tmpfs -o mode=755 tmpfs "$place"
done
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount --bind -o ro /proc/sys /proc/sys
[ ! -e /dev/console ] || mount --bind /dev/null /dev/console

mkdir /run/units
cd /run/units
unit() { printf '[Unit]\nDefaultDependencies=no\n%b\n' "$2" >"$1"; }
for target in sysinit basic sockets shutdown; do unit $target.target; done
unit multi-user.target 'Wants=systemd-journald.service'
unit systemd-journald.socket '[Socket]\nListenStream=/run/systemd/journal/stdout
ListenDatagram=/run/systemd/journal/socket\nPassCredentials=yes'
unit systemd-journald.service 'Requires=systemd-journald.socket\nAfter=systemd-journald.socket
[Service]\nType=notify\nExecStart=/lib/systemd/systemd-journald\nStandardOutput=null'
unit user@.service '[Service]\nType=notify\nUser=%i\nDelegate=yes\nRuntimeDirectory=user/%i
Environment=XDG_RUNTIME_DIR=/run/user/%i\nExecStart=/lib/systemd/systemd --user'
printf '[Journal]\nStorage=volatile\nReadKMsg=no\nAudit=no\n' >/etc/systemd/journald.conf
tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id

mount -t tmpfs tmpfs /tmp
mount -t tmpfs -o mode=700 tmpfs /root
cd /
exec env -i container=test SYSTEMD_UNIT_PATH=/etc/systemd/system:/run/units \
    /lib/systemd/systemd --system --unit=multi-user.target
