"""DeepTraffic's net.js files: writing one, reading one without running it, and scoring it."""
