"""The plain functions that agents are written in. None knows of an agent, a file or a device."""
