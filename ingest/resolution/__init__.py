"""Entity resolution: from spellings to the ids of users, destinations, accommodation and transport."""
