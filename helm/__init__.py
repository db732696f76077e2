"""Sources of what is generated under helm/."""
