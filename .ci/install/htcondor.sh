# HTCondor, which Debian 12 lacks, for tests/clusters/htcondor.py.
../unpack trixie /opt/jobd-htcondor condor condor
