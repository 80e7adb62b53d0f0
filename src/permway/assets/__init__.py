"""The asset survey: photos and poses, then sightings, then the register."""
