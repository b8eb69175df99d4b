"""Everything that morse writes: masks, overlays, events and reports."""
