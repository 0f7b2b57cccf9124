"""The time of one step, on a catalogue GPU or on this CPU."""
