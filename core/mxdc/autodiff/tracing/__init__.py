"""Running a gradient body on stand-ins for arrays, so that it leaves nodes."""
