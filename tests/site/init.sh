#!/bin/bash
# Process 1 of a host. It mounts the host's private places, and then reaps orphans.
# Usage: init.sh SITE_DIRECTORY HOST JOBD_PACKAGE JOBD_DEPENDENCIES
set -eu
site=$1 own=$1/$2 freezer=/sys/fs/cgroup/freezer
read -r pid _ </proc/self/stat # This is still the machine's /proc.
mount -t proc proc /proc
hostname "$2"
cat /proc/sys/kernel/random/uuid >"$own/boot_id"
mount --bind "$own/boot_id" /proc/sys/kernel/random/boot_id

# A bind mount reaches the code under test even where the folders above it are closed to users.
mount --bind -o ro "$3" "$site"/software/lib/python3.*/dist-packages/jobd
mount --bind -o ro "$4" "$site/software/lib/dependencies"
mount --rbind "$site/software" /usr/local

mount -t overlay -o "lowerdir=/etc,upperdir=$own/etc,workdir=$own/overlay" overlay /etc
mount --bind "$own/var" /var
mount --bind "$own/home" /home
mount --bind "$site/notes" /mnt
mount -t tmpfs -o mode=755 tmpfs /run
mount -t tmpfs -o mode=700 tmpfs /root
mount -t tmpfs tmpfs /dev/shm
mkdir /run/munge /run/sshd
if [[ -d $freezer ]]; then # The host sees only its own part of the freezer, and no other cgroup.
    mount -t tmpfs tmpfs /sys/fs/cgroup
    mkdir $freezer
    mount -t cgroup -o freezer cgroup $freezer
fi

exec 3>"$own/pid" # The next mount hides the site's directory.
mount -t tmpfs tmpfs /tmp
echo "$pid" >&3
while :; do sleep infinity & wait; done
