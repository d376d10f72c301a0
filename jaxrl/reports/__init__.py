"""Every picture and page: curves, animations and the HTML reports."""
