"""Study-level summaries: agreement with manual measurements, centiles and subjects."""
