"""What the user is told: dumps, warnings, and scripts that reproduce a failure."""
