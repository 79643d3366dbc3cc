"""Everything under `jobs_dir`: the frame, markers, and making and removing directories."""
