# These cases are model-written: both the questions and the references.
defaults:
  category: factual
  similarity: 0.70
cases:
  - id: capital-of-japan
    difficulty: easy
    prompt: "What is the capital of Japan?"
    targets: ["The capital of Japan is Tokyo."]
  - id: largest-ocean
    difficulty: easy
    prompt: "Which ocean is the largest?"
    targets: ["The Pacific Ocean is the largest ocean on Earth."]
  - id: red-planet
    difficulty: easy
    prompt: "Which planet is known as the Red Planet?"
    targets: ["Mars is known as the Red Planet."]
  - id: water-formula
    difficulty: easy
    prompt: "What is the chemical formula of water?"
    targets: ["The chemical formula of water is H2O."]
  - id: hamlet-author
    difficulty: easy
    prompt: "Who wrote Hamlet?"
    targets: ["William Shakespeare wrote Hamlet."]
  - id: mona-lisa-painter
    difficulty: easy
    prompt: "Who painted the Mona Lisa?"
    targets: ["Leonardo da Vinci painted the Mona Lisa."]
  - id: spider-legs
    difficulty: easy
    prompt: "How many legs does a spider have?"
    targets: ["A spider has eight legs."]
  - id: tallest-animal
    difficulty: easy
    prompt: "What is the tallest living animal?"
    targets: ["The giraffe is the tallest living animal."]
  - id: blood-pump
    difficulty: easy
    prompt: "Which organ pumps blood around the body?"
    targets: ["The heart pumps blood around the body."]
  - id: brazil-language
    difficulty: easy
    prompt: "What is the official language of Brazil?"
    targets: ["The official language of Brazil is Portuguese."]
  - id: giza-pyramids
    difficulty: easy
    prompt: "In which country are the pyramids of Giza?"
    targets: ["The pyramids of Giza are in Egypt."]
  - id: highest-mountain
    difficulty: easy
    prompt: "Which mountain is the highest above sea level?"
    targets: ["Mount Everest is the highest mountain above sea level."]
  - id: leap-year-days
    difficulty: easy
    prompt: "How many days are in a leap year?"
    targets: ["A leap year has 366 days."]
  - id: first-moonwalker
    difficulty: easy
    prompt: "Who was the first person to walk on the Moon?"
    targets: ["Neil Armstrong was the first person to walk on the Moon, in 1969."]
  - id: largest-planet
    difficulty: easy
    prompt: "Name the largest planet in the solar system."
    targets: ["Jupiter is the largest planet in the solar system."]
  - id: panda-diet
    difficulty: easy
    prompt: "What do giant pandas mainly eat?"
    targets: ["Giant pandas mainly eat bamboo."]
  - id: guacamole-fruit
    difficulty: easy
    prompt: "What is the main ingredient of guacamole?"
    targets: ["The main ingredient of guacamole is avocado."]
  - id: piano-keys
    difficulty: easy
    prompt: "How many keys does a standard piano have?"
    targets: ["A standard piano has 88 keys."]
  - id: eiffel-tower-city
    difficulty: easy
    prompt: "Which city is home to the Eiffel Tower?"
    targets: ["The Eiffel Tower is in Paris, France."]
  - id: gold-symbol
    difficulty: easy
    prompt: "What is the chemical symbol for gold?"
    targets: ["The chemical symbol for gold is Au."]
  - id: water-freezing
    difficulty: easy
    prompt: "At what Celsius temperature does water freeze?"
    targets: ["Water freezes at 0 degrees Celsius."]
  - id: uk-currency
    difficulty: easy
    prompt: "What currency does the United Kingdom use?"
    targets: ["The United Kingdom uses the pound sterling."]
  - id: first-us-president
    difficulty: easy
    prompt: "Who was the first president of the United States?"
    targets: ["George Washington was the first president of the United States."]
  - id: soccer-team-size
    difficulty: easy
    prompt: "How many players does a soccer team have on the field?"
    targets: ["A soccer team has eleven players on the field, including the goalkeeper."]
  - id: blue-and-yellow
    difficulty: easy
    prompt: "What color comes from mixing blue and yellow paint?"
    targets: ["Mixing blue and yellow paint makes green."]
  - id: baby-kangaroo
    difficulty: easy
    prompt: "What is a baby kangaroo called?"
    targets: ["A baby kangaroo is called a joey."]
  - id: nearest-star
    difficulty: easy
    prompt: "Which star is closest to Earth?"
    targets: ["The Sun is the closest star to Earth."]
  - id: cpu-meaning
    difficulty: easy
    prompt: "What does CPU stand for?"
    targets: ["CPU stands for central processing unit."]
  - id: second-world-war-end
    difficulty: easy
    prompt: "In what year did the Second World War end?"
    targets: ["The Second World War ended in 1945."]
  - id: sahara-continent
    difficulty: easy
    prompt: "On which continent is the Sahara?"
    targets: ["The Sahara is on the continent of Africa."]
  - id: hexagon-sides
    difficulty: easy
    prompt: "How many sides does a hexagon have?"
    targets: ["A hexagon has six sides."]
  - id: king-of-greek-gods
    difficulty: easy
    prompt: "Who is the king of the gods in Greek mythology?"
    targets: ["Zeus is the king of the gods in Greek mythology."]
  - id: thermometer-use
    difficulty: easy
    prompt: "What does a thermometer measure?"
    targets: ["A thermometer measures temperature."]
  - id: raisin-source
    difficulty: easy
    prompt: "Which fruit is dried to make raisins?"
    targets: ["Grapes are dried to make raisins."]
  - id: olympic-rings
    difficulty: easy
    prompt: "How many rings are on the Olympic flag?"
    targets: ["The Olympic flag has five interlocking rings."]
  - id: capital-of-australia
    difficulty: medium
    prompt: "What is the capital of Australia?"
    targets: ["The capital of Australia is Canberra."]
  - id: commonest-air-gas
    difficulty: medium
    prompt: "Which gas makes up most of Earth's atmosphere?"
    targets: ["Nitrogen makes up most of Earth's atmosphere, about 78 percent."]
  - id: penicillin-discovery
    difficulty: medium
    prompt: "Who discovered penicillin?"
    targets: ["Alexander Fleming discovered penicillin in 1928."]
  - id: insulin-organ
    difficulty: medium
    prompt: "Which organ produces insulin?"
    targets: ["The pancreas produces insulin."]
  - id: berlin-wall-fall
    difficulty: medium
    prompt: "When did the Berlin Wall fall?"
    targets: ["The Berlin Wall fell on November 9, 1989."]
  - id: frankenstein-author
    difficulty: medium
    prompt: "Who wrote the novel Frankenstein?"
    targets: ["Mary Shelley wrote Frankenstein, which was published in 1818."]
  - id: deepest-lake
    difficulty: medium
    prompt: "What is the deepest lake in the world?"
    targets: ["Lake Baikal in Russia is the deepest lake in the world."]
  - id: resistance-unit
    difficulty: medium
    prompt: "What is the SI unit of electrical resistance?"
    targets: ["The SI unit of electrical resistance is the ohm."]
  - id: four-seasons-composer
    difficulty: medium
    prompt: "Who composed the violin concertos called The Four Seasons?"
    targets: ["Antonio Vivaldi composed The Four Seasons."]
  - id: machu-picchu-builders
    difficulty: medium
    prompt: "Which civilization built Machu Picchu?"
    targets: ["The Inca civilization built Machu Picchu in the fifteenth century."]
  - id: mitochondria-role
    difficulty: medium
    prompt: "What do mitochondria do in a cell?"
    targets: ["Mitochondria produce most of a cell's energy, as ATP, through cellular respiration."]
  - id: tides-cause
    difficulty: medium
    prompt: "What causes ocean tides?"
    targets: ["Ocean tides are caused by the gravitational pull of the Moon and, to a lesser extent, the Sun."]
  - id: bronze-metals
    difficulty: medium
    prompt: "Which two metals make up traditional bronze?"
    targets: ["Traditional bronze is an alloy of copper and tin."]
  - id: longest-bone
    difficulty: medium
    prompt: "What is the longest bone in the human body?"
    targets: ["The femur, or thigh bone, is the longest bone in the human body."]
  - id: inflation-meaning
    difficulty: medium
    prompt: "What does inflation mean in economics?"
    targets: ["Inflation is a general rise in prices over time, which reduces the purchasing power of money."]
  - id: dns-purpose
    difficulty: medium
    prompt: "What does the Domain Name System do?"
    targets: ["The Domain Name System translates human-readable domain names into IP addresses."]
  - id: suez-canal-seas
    difficulty: medium
    prompt: "Which two seas does the Suez Canal connect?"
    targets: ["The Suez Canal connects the Mediterranean Sea and the Red Sea."]
  - id: scurvy-vitamin
    difficulty: medium
    prompt: "A lack of which vitamin causes scurvy?"
    targets: ["Scurvy is caused by a lack of vitamin C."]
  - id: hottest-planet
    difficulty: medium
    prompt: "Which planet has the hottest surface?"
    targets: ["Venus has the hottest surface, because its thick carbon dioxide atmosphere traps heat."]
  - id: guernica-painter
    difficulty: medium
    prompt: "Which artist painted Guernica?"
    targets: ["Pablo Picasso painted Guernica in 1937."]
  - id: magna-carta-king
    difficulty: medium
    prompt: "Which English king sealed Magna Carta in 1215?"
    targets: ["King John sealed Magna Carta at Runnymede in 1215."]
  - id: human-chromosomes
    difficulty: medium
    prompt: "How many chromosomes are in a typical human body cell?"
    targets: ["A typical human body cell has 46 chromosomes, in 23 pairs."]
  - id: saffron-flower
    difficulty: medium
    prompt: "Which flower does saffron come from?"
    targets: ["Saffron comes from the dried stigmas of the saffron crocus, Crocus sativus."]
  - id: budapest-river
    difficulty: medium
    prompt: "Which river flows through Budapest?"
    targets: ["The Danube flows through Budapest."]
  - id: light-speed
    difficulty: medium
    prompt: "Roughly how fast does light travel in a vacuum?"
    targets: ["Light travels at about 300,000 kilometers per second in a vacuum."]
  - id: palindrome-meaning
    difficulty: medium
    prompt: "What is a palindrome?"
    targets: ["A palindrome is a word, phrase or number that reads the same forward and backward."]
  - id: pompeii-volcano
    difficulty: medium
    prompt: "Which volcano buried Pompeii?"
    targets: ["Mount Vesuvius buried Pompeii when it erupted in 79 AD."]
  - id: marathon-distance
    difficulty: medium
    prompt: "How long is a marathon?"
    targets: ["A marathon is 42.195 kilometers long, or about 26.2 miles."]
  - id: marble-origin
    difficulty: medium
    prompt: "From which rock does marble usually form?"
    targets: ["Marble usually forms from limestone changed by heat and pressure."]
  - id: seasons-cause
    difficulty: medium
    prompt: "Why does Earth have seasons?"
    targets: ["Earth has seasons because its axis is tilted, so each hemisphere gets varying sunlight as it orbits the Sun."]
  - id: aristotle-teacher
    difficulty: medium
    prompt: "Which philosopher taught Aristotle?"
    targets: ["Plato taught Aristotle at the Academy in Athens."]
  - id: taj-mahal-emperor
    difficulty: medium
    prompt: "Which emperor commissioned the Taj Mahal?"
    targets: ["The Mughal emperor Shah Jahan commissioned the Taj Mahal as a tomb for his wife Mumtaz Mahal."]
  - id: yeast-in-bread
    difficulty: medium
    prompt: "How does yeast make bread rise?"
    targets: ["Yeast ferments sugars and releases carbon dioxide, which is trapped in the dough and makes it rise."]
  - id: icj-seat
    difficulty: medium
    prompt: "In which city does the International Court of Justice sit?"
    targets: ["The International Court of Justice sits in The Hague, in the Netherlands."]
  - id: knight-move
    difficulty: medium
    prompt: "How does a knight move in chess?"
    targets: ["A knight moves in an L shape, two squares in one direction and one to the side, and can jump over pieces."]
  - id: capital-of-burkina-faso
    difficulty: hard
    prompt: "What is the capital of Burkina Faso?"
    targets: ["The capital of Burkina Faso is Ouagadougou."]
  - id: thirty-years-war-peace
    difficulty: hard
    prompt: "Which settlement ended the Thirty Years' War?"
    targets: ["The Peace of Westphalia ended the Thirty Years' War in 1648."]
  - id: chandrasekhar-limit
    difficulty: hard
    prompt: "What is the Chandrasekhar limit?"
    targets: ["The Chandrasekhar limit is the maximum mass of a stable white dwarf, about 1.4 times the mass of the Sun."]
  - id: highest-melting-metal
    difficulty: hard
    prompt: "Which pure metal has the highest melting point?"
    targets: ["Tungsten has the highest melting point of any pure metal, about 3,400 degrees Celsius."]
  - id: okazaki-fragments
    difficulty: hard
    prompt: "What are Okazaki fragments?"
    targets: ["Okazaki fragments are short pieces of DNA made on the lagging strand during replication and later joined by DNA ligase."]
  - id: moho-boundary
    difficulty: hard
    prompt: "What does the Mohorovicic discontinuity separate?"
    targets: ["The Mohorovicic discontinuity separates Earth's crust from the mantle."]
  - id: genji-author
    difficulty: hard
    prompt: "Who wrote The Tale of Genji?"
    targets: ["Murasaki Shikibu wrote The Tale of Genji in the early eleventh century."]
  - id: linear-b-language
    difficulty: hard
    prompt: "Which language does the Linear B script record?"
    targets: ["Linear B records Mycenaean Greek, the earliest attested form of Greek."]
  - id: pauli-exclusion
    difficulty: hard
    prompt: "What does the Pauli exclusion principle state?"
    targets: ["The Pauli exclusion principle states that no two identical fermions can occupy the same quantum state at once."]
  - id: haber-process
    difficulty: hard
    prompt: "What does the Haber-Bosch process make, and from what?"
    targets: ["The Haber-Bosch process makes ammonia from nitrogen and hydrogen, using a catalyst at high temperature and pressure."]
  - id: giffen-good
    difficulty: hard
    prompt: "What is a Giffen good?"
    targets: ["A Giffen good is an inferior good that people buy more of as its price rises, because the income effect outweighs the substitution effect."]
  - id: diaphragm-nerve
    difficulty: hard
    prompt: "Which nerve controls the diaphragm?"
    targets: ["The phrenic nerve controls the diaphragm."]
  - id: wallace-line
    difficulty: hard
    prompt: "What does the Wallace Line mark?"
    targets: ["The Wallace Line marks a boundary through Indonesia between Asian wildlife to the west and species of Australasian origin to the east."]
  - id: mansa-musa-empire
    difficulty: hard
    prompt: "Which empire did Mansa Musa rule?"
    targets: ["Mansa Musa ruled the Mali Empire of West Africa in the fourteenth century."]
  - id: picardy-third
    difficulty: hard
    prompt: "In music, what is a Picardy third?"
    targets: ["A Picardy third is a major tonic chord that ends a piece or section in a minor key."]
  - id: halting-problem
    difficulty: hard
    prompt: "What does the undecidability of the halting problem mean?"
    targets: ["It means that no algorithm can decide, for every program and input, whether the program will halt or run forever."]
  - id: largest-neptune-moon
    difficulty: hard
    prompt: "What is Neptune's largest moon, and what is unusual about its orbit?"
    targets: ["Neptune's largest moon is Triton. Its orbit is retrograde, opposite to the planet's rotation."]
  - id: tordesillas-treaty
    difficulty: hard
    prompt: "What did the Treaty of Tordesillas do?"
    targets: ["The 1494 Treaty of Tordesillas divided claims to lands outside Europe between Spain and Portugal along a meridian in the Atlantic."]
  - id: rubisco-role
    difficulty: hard
    prompt: "What does the enzyme RuBisCO do?"
    targets: ["RuBisCO fixes carbon dioxide by attaching it to ribulose bisphosphate in the Calvin cycle of photosynthesis."]
  - id: florence-dome
    difficulty: hard
    prompt: "Who designed the dome of Florence Cathedral?"
    targets: ["Filippo Brunelleschi designed the dome of Florence Cathedral."]
  - id: doubly-landlocked
    difficulty: hard
    prompt: "Which two countries are doubly landlocked?"
    targets: ["Liechtenstein and Uzbekistan are the two doubly landlocked countries."]
  - id: stare-decisis
    difficulty: hard
    prompt: "What is the legal doctrine of stare decisis?"
    targets: ["Stare decisis is the doctrine that courts should follow precedents set by earlier decisions in similar cases."]
  - id: largest-extinction
    difficulty: hard
    prompt: "Which mass extinction took place about 252 million years ago?"
    targets: ["The Permian-Triassic extinction, known as the Great Dying, took place about 252 million years ago."]
  - id: malagasy-family
    difficulty: hard
    prompt: "To which language family does Malagasy belong?"
    targets: ["Malagasy belongs to the Austronesian language family."]
  - id: noether-theorem
    difficulty: hard
    prompt: "What does Noether's theorem say about symmetry in physics?"
    targets: ["Noether's theorem says that every continuous symmetry of a physical system's action has a corresponding conservation law."]
  - id: octopus-blood
    difficulty: hard
    prompt: "Why is octopus blood blue?"
    targets: ["Octopus blood is blue because it carries oxygen with hemocyanin, a protein that contains copper."]
  - id: katabatic-wind
    difficulty: hard
    prompt: "What is a katabatic wind?"
    targets: ["A katabatic wind is a flow of cold, dense air down a slope under the force of gravity."]
  - id: rashomon-director
    difficulty: hard
    prompt: "Who directed the 1950 film Rashomon?"
    targets: ["Akira Kurosawa directed the 1950 film Rashomon."]
  - id: type-two-error
    difficulty: hard
    prompt: "In statistics, what is a type II error?"
    targets: ["A type II error is a false negative, the failure to reject a null hypothesis that is false."]
  - id: ultramarine-source
    difficulty: hard
    prompt: "From which stone was the pigment ultramarine first made?"
    targets: ["Ultramarine was first made by grinding the stone lapis lazuli."]
