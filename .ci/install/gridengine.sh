# Grid Engine, and a compiler for the library that keeps a test cluster on loopback.

# The tests make their own cell, so the packages need not make one.
echo 'gridengine-common shared/gridengineconfig boolean false' | debconf-set-selections
install_packages gridengine-master gridengine-exec gridengine-client gcc libc6-dev
