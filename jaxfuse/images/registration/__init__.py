"""Finding the homography between two sensors' views. docs/alignment.md gives the method."""
