"""From deviations to one distance, and from that to chi2."""
