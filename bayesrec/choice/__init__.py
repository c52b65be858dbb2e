"""What will they pick: a multinomial logit over signals that are counted from a log of events."""
