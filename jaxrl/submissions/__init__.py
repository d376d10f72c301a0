"""DeepTraffic's net.js files: reading one without running it, and scoring it."""
