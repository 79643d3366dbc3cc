# Three generations of Slurm, for tests/clusters/generations.py.
slurm=(slurmctld slurmd slurm-client slurmdbd)
install_packages munge mariadb-server-core mariadb-client-core "${slurm[@]}"
../unpack trixie /opt/jobd-slurm-24.11 slurm "${slurm[@]}"

# Debian's testing release changes daily, and is broken on some days through no fault of jobd's.
timeout 300 ../unpack testing /opt/jobd-slurm-newest slurm "${slurm[@]}" ||
    echo "WARNING: the newest Slurm could not be installed, so its tests will be skipped." >&2

# The daemons insist on their usual names, which the packages give them only when installed.
for daemon in /opt/jobd-slurm-*/usr/sbin/*-wlm; do
    ln --symbolic --force "${daemon##*/}" "${daemon%-wlm}"
done
