"""The lexicon's own word lists: what it adds to the general ones, and what it keeps out."""


def _names(text: str) -> frozenset[str]:
    return frozenset(" ".join(name.split()) for name in text.split(","))


# People are named by what they are doing, and by nothing else that looks might suggest.
PEOPLE = _names(
    """person, man, woman, child, boy, girl, baby, crowd, skier, snowboarder, surfer, skateboarder,
    cyclist, swimmer, scuba diver, runner, dancer, hiker, climber, gymnast, astronaut, baseball
    player, tennis player, soccer player, basketball player, football player"""
)
# Pictures that are no photographs, each with its more general name.
GRAPHICS = {
    "diagram": None, "flowchart": "diagram", "circuit diagram": "diagram",
    "technical drawing": "diagram", "floor plan": "diagram", "infographic": "diagram",
    "chart": "diagram", "bar chart": "chart", "line graph": "chart", "pie chart": "chart",
    "scatter plot": "chart", "histogram": "chart", "screenshot": None, "web page": "screenshot",
    "screenshot of code": "screenshot", "screenshot of an app": "screenshot",
    "spreadsheet": "screenshot", "page of text": None, "page of a book": "page of text",
    "page of handwriting": "page of text", "printed document": "page of text",
    "presentation slide": None, "logo": None, "icon": "logo", "map": None, "cartoon": None,
    "drawing": None, "qr code": None, "barcode": None, "page of sheet music": None,
}  # fmt: skip
# Things to see that WordNet files under events, signs and the like.
MORE = {
    "place": _names("desert, sunset, night sky, rainbow, aurora, lightning, landscape, skyline"),
    "object": _names(
        """traffic light, street sign, stop sign, trophy, medal, banknote, coin, postcard, menu,
        fireworks, campfire, receipt, poster, calendar, postage stamp, graffiti, computer mouse,
        skis"""
    ),
}
# Names that WordNet's senses would make animals.
NO_ANIMALS = dict.fromkeys(_names("fried chicken, grilled eel, yolk"), "food") | dict.fromkeys(
    _names(
        """poster, movie poster, jersey, snowflake, stuffed bear, nutcracker, bongo, cairn, quill,
        flipper, plume, stilt, tusk"""
    ),
    "object",
)
# What the text tower should read for a label that means something else on its own.
MEANINGS = {
    "mouse": "computer mouse", "remote": "remote control", "tv": "television",
    "orange": "orange fruit", "tie": "necktie", "keyboard": "computer keyboard",
    "hair drier": "hair dryer", "apple": "apple fruit", "sports ball": "ball",
}  # fmt: skip

# Whole branches of WordNet: not to be seen, or a guess at someone's health, faith or origin.
BANNED_BRANCHES = _names(
    """drug, excrement, hormone, microorganism, hominid, body part, fictional animal, prosthesis,
    vestment, instrument of torture, instrument of execution, contraceptive, creepy-crawly, chemical
    element, chemical, undergarment, taxonomic group, nutrient, vitamin, mental hospital, penal
    institution, brothel, correctional institution"""
)
BANNED_WORDS = _names(
    """hijab, burqa, burka, chuddar, kippah, purdah, mental, psychiatric, niqab, chador, abaya,
    yashmak, turban, yarmulke, skullcap, kaffiyeh, tallith, wimple, habit, headscarf, sari, fez,
    slum, ghetto, asylum, madhouse, nursing, brothel, bitch, ass, jackass, cock, tit, booby, pussy,
    coon, gypsy, jew, negro, nigger, squaw, eskimo, hottentot, kaffir, coolie, dildo, vibrator,
    dummy, dwarf, midget, pygmy, pigmy, albino, mongrel, beast, brute, vermin, pest, parasite,
    freak, toupee, hairpiece, denture, maternity, straitjacket, blackface, racer, sucker, man,
    woman, lady, girl, boy, child, baby's, native, tribal, slave, prison, jail, corpse, cadaver,
    confederate, swastika, noose, gulag, concentration, refugee, harem, whorehouse, morgue, hospice,
    nunnery, boudoir, marriage, carcass, ecclesiastical, clerical, cincture, veil, hearing, shit,
    crapper, slop, butt, dick, dickie, dickey, fag, faggot, bastard, rape, nipple, horny, stripper,
    swine, boys, girls, adam, japan, jerry, golliwog, bondage"""
)
# Too wide to tell anything of a picture. None is a name, or stands in for one.
VAGUE = _names(
    """animal, creature, mammal, vertebrate, invertebrate, carnivore, herbivore, predator, prey,
    pet, livestock, wildlife, game, young, adult, female, male, giant, feline, canine, bovine,
    equine, ungulate, ruminant, placental, primate, chordate, arthropod, passerine, oscine, bovid,
    artifact, object, article, device, equipment, instrument, implement, apparatus, mechanism,
    structure, construction, covering, container, vessel, system, unit, facility, establishment,
    creation, goods, commodity, product, material, substance, matter, solid, fluid, liquid, part,
    section, piece, area, surface, layer, support, conveyance, transport, craft, line, way, work,
    set, kit, gear, form, model, figure, representation, design, decoration, pattern, dish, course,
    fare, foodstuff, nutriment, produce, ingredient, herb, formation, land, ground, earth, world,
    nature, body, head, face, back, opening, housing, shelter, enclosure, barrier, restraint,
    control, display, furnishing, accessory, appliance, wear, apparel, attire, garment, selfie,
    photo, photograph, picture, image, shot, portrait, closeup, snapshot, view, scene, background,
    color, stock, good, thing, whole, light, white, dark, repast, test, queen, hybrid, video game,
    pointer, teal, cob, martin, small white, rock beauty, comma, embryo, flicker, milt, shiner,
    welsh black, stalking horse, workhorse, imago, alewife, phoebe, shire, linkup, tie in, kite
    balloon, surveillance system, wearable, commuter, manhattan, tv genre, digitigrade, plantigrade,
    pachyderm, lodging, lodgings, decker bus, fruits shop, upgrade, strip, stripe, scrap,
    transcription, stars and bars, living accommodations"""
)
