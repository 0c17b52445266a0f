"""200 distinct short questions, generated from model-written lists."""

SYSTEM = "You are a helpful assistant. Answer the question in one short sentence."
MAX_TOKENS = 48

_TOPICS = {
    "What is the capital of {}?": (
        "France, Japan, Kenya, Peru, Norway, Egypt, Canada, Vietnam, Spain, Chile, India, Poland,"
        " Ghana, Cuba, Greece, Nepal, Ireland, Morocco, Thailand, Hungary, Mexico, Portugal,"
        " Sweden, Austria, Iran"
    ),
    "What is the chemical symbol for {}?": (
        "gold, iron, oxygen, sodium, carbon, helium, silver, copper, zinc, neon, lead, tin, sulfur,"
        " calcium, nickel, argon, boron, cobalt, iodine, lithium, mercury, nitrogen, platinum,"
        " silicon, uranium"
    ),
    "What do {} eat?": (
        "pandas, owls, sharks, rabbits, koalas, wolves, bees, frogs, horses, penguins, bats, goats,"
        " eagles, otters, snails, camels, foxes, whales, spiders, ducks, lions, ants, seals, deer,"
        " crabs"
    ),
    "Who wrote {}?": (
        "Hamlet, Emma, Dracula, Ulysses, Frankenstein, Moby-Dick, Jane Eyre, Don Quixote, Walden,"
        " Oliver Twist, War and Peace, The Hobbit, Animal Farm, Faust, The Odyssey, Middlemarch,"
        " Candide, Beloved, Dune, Little Women, The Trial, Ivanhoe, Peter Pan, Heidi, Macbeth"
    ),
    "What is a {} used for?": (
        "hammer, compass, ladder, kettle, telescope, shovel, thermometer, stapler, wrench, broom,"
        " microscope, sieve, chisel, funnel, magnet, pulley, ruler, saw, whisk, barometer, crane,"
        " drill, fuse, loom, rake"
    ),
    'What is the opposite of "{}"?': (
        "hot, early, heavy, wide, loud, empty, brave, cheap, deep, dry, fast, guilty, hard, kind,"
        " light, near, old, polite, rich, rough, sharp, strong, sweet, tall, thick"
    ),
    "In which country is {}?": (
        "Kyoto, Munich, Lyon, Mumbai, Toronto, Sydney, Seville, Milan, Porto, Krakow, Cusco, Busan,"
        " Shanghai, Chicago, Mombasa, Geneva, Antwerp, Bergen, Izmir, Luxor, Durban, Auckland,"
        " Salzburg, Cork, Rotterdam"
    ),
    "What does a {} do?": (
        "pilot, nurse, plumber, baker, judge, farmer, dentist, tailor, chemist, librarian, miner,"
        " carpenter, surgeon, translator, butcher, florist, geologist, mechanic, potter, referee,"
        " sailor, teacher, vet, welder, cashier"
    ),
}

# Topics take turns, so that the first few questions are as varied as all of them.
_BY_TOPIC = [[form.format(item) for item in items.split(", ")] for form, items in _TOPICS.items()]
QUESTIONS = [question for turn in zip(*_BY_TOPIC, strict=True) for question in turn]
