"""A provider's event, recorded without a provider."""


async def report(db, token, kind, recipient, detail=None, *, no_such_address=False):
    query = "SELECT FROM mailer.record_events(ARRAY[($1, $2, 'ses', $3, NULL, $4, $5, false)::mailer.report])"
    await db.execute(query, token, kind, recipient, detail, no_such_address)
