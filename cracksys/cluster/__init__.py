"""Ray set-up: starting or joining Ray, its resources, job files and job submission."""
