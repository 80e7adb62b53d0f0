"""The ballast survey: recordings -> track frame -> odometry -> bays -> verdicts -> work sites."""
