"""The canonical terms for accommodations, transports and genders, and their synonyms."""

from travelrec.text import slugify


def _build_synonym_map(*groups: str) -> dict[str, str]:
    """Map the slug of each term in the comma-separated `groups` to its group's first term, which is canonical."""
    return {slugify(term): group.split(",")[0] for group in groups for term in group.split(",")}


CANONICAL_TERMS = {
    "transport": _build_synonym_map(
        "Flight,flights,plane,airplane,aeroplane,air,by air,aircraft,airline,fly,flying,flug,flugzeug,avion,vuelo",
        "Train,trains,rail,railway,by train,zug,bahn,tren",
        "Bus,buses,coach,by bus,autobus",
        "Car,by car,own car,private car,drive,driving,auto",
        "Car rental,rental car,hire car,car hire,rent a car,mietwagen",
        "Ferry,ferries,fahre",
        "Subway,metro,underground",
        "Taxi,cab",
        "Bicycle,bike,cycling",
        "Motorcycle,motorbike",
        "Tram,streetcar",
        "Walking,on foot,walk",
    ),
    "accommodation": _build_synonym_map(
        "Hotel,hotels",
        "Hostel,hostels,youth hostel",
        "Resort,resorts",
        "Villa,villas",
        "Apartment,apartments,flat,apt",
        "Airbnb,air bnb,air b&b",
        "Guesthouse,guest house",
        "Bed and breakfast,b&b,b & b,bnb,bed & breakfast",
        "Vacation rental,holiday rental,holiday home,vacation home",
        "Campsite,camping,campground",
    ),
    "gender": _build_synonym_map("Female,f,woman", "Male,m,man", "Non-binary,nonbinary"),
}
OVERLAND_TRANSPORTS = frozenset(
    {"train", "bus", "car", "car-rental", "ferry", "subway", "taxi", "bicycle", "motorcycle", "tram", "walking"}
)


def get_canonical_term(field: str, text: str) -> str:
    """Return the canonical term for the value `text` of `field`, or else `text` with normalized whitespace."""
    return CANONICAL_TERMS[field].get(slugify(text), " ".join(text.split()))
