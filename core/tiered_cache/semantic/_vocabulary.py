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

# Names that mean nothing else in lower case, unlike Turkey, China, March or Apple.
NAMES = (LANGUAGES - {"polish", "danish"}) | _words(
    """monday tuesday wednesday thursday friday saturday sunday christmas easter
    january february april june july september october november december
    africa america antarctica asia europe argentina australia austria belgium brazil canada
    colombia denmark egypt england finland france germany greece iceland india indonesia iran iraq
    ireland israel italy japan kenya korea mexico netherlands nigeria norway pakistan peru poland
    portugal russia scotland spain sweden switzerland thailand ukraine vietnam uk usa eu
    amsterdam athens atlanta bangkok barcelona beijing berlin boston california chicago dallas
    delhi denver dubai dublin florida hawaii houston istanbul lisbon london madrid miami moscow
    mumbai oslo paris prague rome seattle seoul singapore sydney texas tokyo toronto vienna
    everest jupiter neptune saturn einstein shakespeare mozart beethoven
    bluetooth facebook github gmail google instagram ipad iphone javascript kubernetes linux
    mastercard microsoft netflix paypal spotify whatsapp wi-fi wifi youtube
    cpu dna faq gpu iban pdf sms usb vpn celsius fahrenheit"""
)

# Elsewhere, as in "a folder called paris", a name may be meant letter by letter.
BEFORE_NAMES = _words("a about an and at for from in is learn my of on the to use visit was with")
# In these, a word has only one of its senses.
PHRASES = frozenset(
    {"an atm", "in excel", "in java", "in python", "my account", "my id", "my password", "my pin"}
)

NUMBERS = dict(
    zip(
        "one two three four five six seven eight nine ten eleven twelve".split(),  # noqa: SIM905
        map(str, range(1, 13)),
        strict=True,
    )
)
UNITS = _words("minute minutes hour hours days weeks months years nights people dollars euros")
