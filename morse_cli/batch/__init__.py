"""Running a job over many clips: records that let it resume, and workers that share it."""
