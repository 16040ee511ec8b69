# A reminder after the witness world's own briefing.
briefing: "{original} The traveller does not know what happened while it was away."
