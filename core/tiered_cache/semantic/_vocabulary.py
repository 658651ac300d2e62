"""The English words that a plain form may touch. Leaving a word out only costs a hit."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Verbs that open a request. None of them takes a piece of text as its object, as "say" does.
VERBS = _words(
    """activate add apply begin book bring buy calculate call cancel change close compare connect
    contact convert create deactivate delete deliver describe disable download enable explain
    export find freeze get give help import install list locate lock log login make name
    obtain open order pay play purchase recommend remind remove renew reserve reset return
    schedule see set share ship show sign start stop suggest summarise summarize switch tell track
    transfer turn unlock update upgrade upload use view withdraw"""
)

# A capital on one of these says nothing in a text that is all capitals, or in Title Case.
# "It", "us" and "may" are absent because of IT, the US and May.
EVERYDAY = VERBS | _words(
    """a about after all am an and any are at be been before best by can cannot could did do does
    for from had has have how i if in into is many me much my need new no not of off old on or our
    out please should still that the there this to up want was we were what when where which why
    with without would you your
    can't don't doesn't didn't isn't won't i'm i'd what's where's how's
    account address alarm alert alerts app appointment arrive atm available balance bank bill
    boil booking business capital car card cards cash charge charged code cost credit data date day
    days debit declined delivery details device discount dinner egg email exchange fee fees file
    flight forgot free gift hotel hours id identity invoice invoices item language late limit
    long lost membership minutes money month name notifications number online opening orders package
    parcel password payment pending phone pin plan policy price profile rate receipt recipe refund
    reservation send settings shipping shop statement status store subscription support take
    ticket time timer today tomorrow top trial username verify weather week work working year"""
)

LANGUAGES = _words(
    """arabic bengali cantonese chinese czech danish dutch english finnish french german greek
    hebrew hindi hungarian indonesian italian japanese korean latin mandarin norwegian persian
    polish portuguese romanian russian spanish swahili swedish thai turkish ukrainian vietnamese"""
)

# Each is a name with a capital, and something else without.
TWO_SENSES = _words(
    """turkey china chad guinea jordan jersey japan morocco cologne champagne bath nice reading
    mobile phoenix buffalo queens polish danish march may august lent advent apple amazon alphabet
    shell target gap subway slack zoom teams windows word office access outlook notion square
    stripe chase visa mint orange blackberry jaguar mustang dodge ram ford mercury earth sun moon
    python java ruby rust swift dart react spring pandas bill mark will rose pat sue bob jack nick
    frank grant grace hope faith bush trump brown smith cook gates jobs god congress house queen
    king frozen cats friends time nature science catholic conservative liberal labour republican"""
)
# Each is an abbreviation in capitals, and a word without.
ABBREVIATIONS = _words("us it who led ram cat sat act aids add map rest soap gas pet ice cap arm")
# In these, a word has only one of its senses.
PHRASES = frozenset(
    {"an atm", "in excel", "in java", "in python", "my id", "my password", "my pin"}
)
# After one of these, a word may be meant letter by letter.
BEFORE_LITERALS = _words(
    """called named titled name word folder file directory variable function class table column
    field key flag branch command password username code tag letter string type"""
)

NUMBERS = dict(
    zip(
        "one two three four five six seven eight nine ten eleven twelve".split(),  # noqa: SIM905
        map(str, range(1, 13)),
        strict=True,
    )
)
UNITS = _words("minute minutes hour hours days weeks months years nights people dollars euros")
