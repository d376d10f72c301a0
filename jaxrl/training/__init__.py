"""The host's side of training: the plan, the timetable, and the loop between chunks."""
