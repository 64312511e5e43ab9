"""The link study: protection and its costs over a simulated link."""
