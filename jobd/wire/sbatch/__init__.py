"""How sbatch reads its options, which the Slurm driver and the look-alikes both need."""
