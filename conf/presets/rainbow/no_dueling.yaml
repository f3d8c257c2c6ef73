# Rainbow without dueling streams.
dueling: false
