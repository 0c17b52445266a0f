# These cases are model-written: both the passages (their events and studies are fictional) and the references.
defaults:
  category: summarization
  similarity: 0.60
cases:
  - id: library-hours
    difficulty: easy
    prompt: "Summarize this: The town library will stay open until nine on weekdays starting next month. Students had asked for a quiet place to study in the evening. Weekend hours will not change."
    targets: ["The library will open until nine on weekdays from next month, after students asked for evening study space."]
  - id: bridge-closure
    difficulty: easy
    prompt: "Give a short summary of this text: The river bridge will close for two weeks while crews repair cracks in its deck. Drivers should use the ring road instead and allow an extra fifteen minutes for each trip."
    targets: ["The bridge will close for two weeks of repairs, so drivers should take the ring road."]
  - id: bee-pollination
    difficulty: easy
    prompt: "tldr: Bees visit flowers to collect nectar. As they move from plant to plant, they carry pollen on their bodies. This helps many crops, including apples and almonds, to produce a harvest."
    targets: ["Bees spread pollen as they gather nectar, which helps many crops produce a harvest."]
  - id: snow-day
    difficulty: easy
    prompt: "Please summarize the following passage. Heavy snow fell overnight and blocked most roads in the valley. All schools are closed today because buses cannot run safely. Classes should resume tomorrow once the plows have finished."
    targets: ["Schools are closed today because of heavy snow and should reopen tomorrow."]
  - id: bakery-expansion
    difficulty: easy
    prompt: "A family bakery is opening a second shop near the station. Its sourdough loaves sell out every morning, and the owners say the original kitchen is too small to meet demand. Summarize the text above."
    targets: ["A family bakery is opening a second shop because it cannot keep up with demand."]
  - id: lost-dog
    difficulty: easy
    prompt: "Write a brief summary: A beagle that slipped out of its garden on Monday was found three days later in a barn. A vet scanned its microchip and called the owners, who collected it unharmed."
    targets: ["A lost beagle was found safe after three days and returned to its owners thanks to its microchip."]
  - id: late-winner
    difficulty: easy
    prompt: "Can you summarize this for me? The home team trailed by one goal at halftime but scored twice in the last ten minutes. The win sends the club to the cup final for the first time."
    targets: ["The home team came from behind with two late goals to reach its first cup final."]
  - id: sleep-habits
    difficulty: easy
    prompt: "Going to bed at the same time each night helps the body keep a steady rhythm. A dark, cool room and less caffeine in the afternoon also make sleep easier. What is the tldr?"
    targets: ["A regular bedtime, a dark and cool room, and less caffeine help people sleep better."]
  - id: kettle-recall
    difficulty: easy
    prompt: "I need a quick summary of this. A manufacturer is recalling one of its electric kettles because the handle can come loose and spill boiling water. Owners should stop using it and return it for a full refund."
    targets: ["An electric kettle is being recalled for a loose handle, and owners can return it for a refund."]
  - id: meeting-moved
    difficulty: easy
    prompt: "Summarize the main point in a sentence or two: This week's budget meeting has moved from Tuesday to Thursday at ten, because the sales figures are not ready. The room is the same, and a new invitation will follow shortly."
    targets: ["The budget meeting has moved to Thursday at ten because the sales figures are late."]
  - id: beach-cleanup
    difficulty: easy
    prompt: "Eighty volunteers spent Saturday morning clearing litter from the north beach. They filled two hundred bags, mostly with plastic bottles and fishing line, and plan to return in the autumn. Give me a summary of that."
    targets: ["Eighty volunteers collected two hundred bags of litter from the beach on Saturday."]
  - id: school-solar
    difficulty: easy
    prompt: "Summarize this: The primary school has put sixty solar panels on its roof. They should supply half of its electricity, and the money saved on bills will be spent on new books."
    targets: ["New solar panels will supply half the school's electricity, and the savings will buy books."]
  - id: flight-fog
    difficulty: easy
    prompt: "Give a short summary of this text: Thick fog kept planes on the ground at the airport for four hours this morning. Thirty flights were delayed, though none was canceled. Departures were back to normal by the afternoon."
    targets: ["Morning fog delayed thirty flights at the airport, but service was normal by the afternoon."]
  - id: cactus-water
    difficulty: easy
    prompt: "tldr: Cacti live in places where rain is rare. Their thick stems store water, their waxy skin slows evaporation, and their shallow roots quickly soak up any shower that does fall."
    targets: ["Cacti survive in dry places by absorbing water quickly, storing it and limiting its loss."]
  - id: free-museum
    difficulty: easy
    prompt: "Please summarize the following passage. The city museum will offer free entry on the first Sunday of every month. Its director hopes the change will attract young families who find the usual tickets too expensive."
    targets: ["The museum will be free one Sunday a month to attract young families."]
  - id: headphone-review
    difficulty: easy
    prompt: "These headphones sound clear and the battery lasts all week. However, the headband is so tight that my ears hurt after an hour, so I would not take them on long trips. Summarize the text above."
    targets: ["The headphones have good sound and battery life but are uncomfortable to wear for long."]
  - id: water-shutoff
    difficulty: easy
    prompt: "Write a brief summary: Water will be turned off in the building on Friday from nine until noon while plumbers replace a leaking pipe. Residents are advised to fill some bottles the night before."
    targets: ["The building's water will be off on Friday morning for a pipe repair, so residents should store some."]
  - id: apple-frost
    difficulty: easy
    prompt: "Can you summarize this for me? A late frost killed much of the blossom in local orchards this spring. Growers expect to pick a third fewer apples than usual, and shoppers will probably see higher prices."
    targets: ["A late frost will cut the apple harvest by a third and probably raise prices."]
  - id: concert-postponed
    difficulty: easy
    prompt: "Saturday's concert has been postponed because the lead singer has a throat infection. Existing tickets will be valid for the new date in June, and refunds are available on request. What is the tldr?"
    targets: ["The concert is postponed to June because the singer is ill, and tickets remain valid or can be refunded."]
  - id: password-advice
    difficulty: easy
    prompt: "I need a quick summary of this. Using one password everywhere is risky, since a single leak can expose every account. A password manager creates a different strong password for each site and remembers them all for you."
    targets: ["Reusing passwords is risky, and a password manager helps by keeping a unique one for each site."]
  - id: electric-buses
    difficulty: easy
    prompt: "Summarize the main point in a sentence or two: The city has replaced twenty old diesel buses with electric ones. The new vehicles are quieter and produce no exhaust. Officials plan to convert the remaining fleet within five years."
    targets: ["The city has added twenty electric buses and plans an all-electric fleet within five years."]
  - id: roman-coins
    difficulty: easy
    prompt: "A farmer digging a drainage ditch uncovered a clay pot holding three hundred Roman coins. Experts are now cleaning the find, which will go on display at the county museum. Give me a summary of that."
    targets: ["A farmer found three hundred Roman coins, which will be shown at the county museum."]
  - id: cooking-rice
    difficulty: easy
    prompt: "Summarize this: Rinse the rice until the water runs clear. Simmer it in a covered pan for fifteen minutes, then leave it off the heat for five more before fluffing with a fork."
    targets: ["Rinse the rice, simmer it covered for fifteen minutes, then rest and fluff it."]
  - id: swallow-migration
    difficulty: easy
    prompt: "Give a short summary of this text: Swallows leave Europe each autumn when flying insects become scarce. They travel thousands of kilometers to Africa, spend the winter feeding there, and return north in spring to raise their young."
    targets: ["Swallows migrate from Europe to Africa for food in winter and return in spring to breed."]
  - id: parcel-delay
    difficulty: easy
    prompt: "tldr: Your order has been delayed because the lamp you chose is out of stock. We expect to ship it next Wednesday, and we have refunded the delivery charge as an apology."
    targets: ["The lamp is out of stock and should ship next Wednesday, with the delivery charge refunded."]
  - id: community-garden
    difficulty: easy
    prompt: "Please summarize the following passage. Neighbors have turned an empty parking lot into a vegetable garden. Forty households now tend their own plots, and any produce they cannot eat goes to the nearby food bank."
    targets: ["Neighbors turned an empty lot into a vegetable garden and give spare produce to a food bank."]
  - id: app-update
    difficulty: easy
    prompt: "The latest version of the notes app adds a dark theme and lets people edit without an internet connection. It also fixes a bug that caused crashes when opening large files. Summarize the text above."
    targets: ["The notes app update adds a dark theme and offline editing, and fixes a crash."]
  - id: lunar-eclipse
    difficulty: easy
    prompt: "Write a brief summary: A total lunar eclipse will be visible on Sunday night if skies stay clear. The Moon will turn deep red for about an hour, and no special equipment is needed to watch."
    targets: ["A total lunar eclipse will turn the Moon red on Sunday night and can be seen without equipment."]
  - id: blood-donors
    difficulty: easy
    prompt: "Can you summarize this for me? The regional hospital is running low on blood after the holidays. It is asking healthy adults to donate this week and has extended its clinic hours to make visits easier."
    targets: ["The hospital is short of blood and is asking healthy adults to donate this week."]
  - id: warehouse-fire
    difficulty: easy
    prompt: "Firefighters worked through the night to put out a blaze at a furniture warehouse. The building was destroyed, but nobody was hurt. Investigators believe faulty wiring started the fire. What is the tldr?"
    targets: ["A fire, probably caused by faulty wiring, destroyed a furniture warehouse but hurt nobody."]
  - id: swimming-lessons
    difficulty: easy
    prompt: "I need a quick summary of this. The public pool will run free swimming lessons for children under ten this summer. Each class has only eight places, so parents need to register by the end of May."
    targets: ["The pool offers free summer swimming lessons for young children, and parents must register by the end of May."]
  - id: heat-warning
    difficulty: easy
    prompt: "Summarize the main point in a sentence or two: Temperatures are expected to reach forty degrees Celsius this weekend. Health officials urge people to drink plenty of water, avoid the afternoon sun and check on elderly neighbors who live alone."
    targets: ["Extreme heat is expected this weekend, so people should drink water, avoid the sun and check on elderly neighbors."]
  - id: factory-jobs
    difficulty: easy
    prompt: "A bicycle maker will build a factory on the edge of town next year. The plant will employ three hundred people, and the local college will help to train them. Give me a summary of that."
    targets: ["A new bicycle factory will bring three hundred jobs to the town."]
  - id: mural-station
    difficulty: easy
    prompt: "Summarize this: Art students have painted a huge mural of river wildlife on the station's gray wall. The work took six weeks, and commuters say it has made the entrance far more welcoming."
    targets: ["Art students painted a wildlife mural that has brightened the station entrance."]
  - id: emergency-savings
    difficulty: easy
    prompt: "Give a short summary of this text: Setting aside a little money each payday builds a fund for emergencies. When a car breaks down or a job ends, those savings can cover the bills without costly borrowing."
    targets: ["Saving a little regularly builds an emergency fund that helps people avoid debt."]
  - id: four-day-week
    difficulty: medium
    prompt: "tldr: An accounting firm tried a four-day week for six months without cutting pay. Staff completed as much work as before, largely by shortening meetings, and sick days fell by a fifth. Some clients complained that nobody answered the phone on Fridays. The firm will keep the schedule but stagger days off so that the office is always covered."
    targets: ["A firm's four-day week kept output steady and cut sick days. It will continue with staggered days off to keep clients covered."]
  - id: coral-bleaching
    difficulty: medium
    prompt: "Please summarize the following passage. Reef corals get most of their food from tiny algae that live in their tissues. When seawater stays unusually warm, the corals expel these partners and turn white. Bleached coral is still alive and can recover if the water cools soon. Repeated marine heat waves, however, leave little time for recovery and can kill whole reefs."
    targets: ["Warm water makes corals expel the algae that feed them. They can recover if it cools, but repeated heat waves can kill reefs."]
  - id: printing-press
    difficulty: medium
    prompt: "Before printing with movable type reached Europe, books were copied by hand and few people could afford them. From the middle of the fifteenth century, presses produced hundreds of identical copies in the time a scribe needed for one. Prices fell, more people learned to read, and scientific and religious ideas crossed borders faster than rulers could control them. Summarize the text above."
    targets: ["The printing press made books cheaper and more plentiful in Europe, raising literacy and spreading ideas quickly."]
  - id: certificate-outage
    difficulty: medium
    prompt: "Write a brief summary: The online store was unavailable for ninety minutes on Tuesday after a security certificate expired. Renewal reminders had been going to the mailbox of an employee who left last year. Engineers installed a new certificate, and no customer data was lost. The team has since automated renewals and directed all alerts to a shared address."
    targets: ["An expired certificate took the store offline for ninety minutes after reminders were missed. Renewals are now automated."]
  - id: street-trees
    difficulty: medium
    prompt: "Can you summarize this for me? Researchers measured summer temperatures on forty streets in one city. Blocks with mature trees were about three degrees cooler in the afternoon than blocks with none. The barest streets were mostly in poorer districts, where fewer homes have air conditioning. The council now intends to spend most of its planting budget in those neighborhoods."
    targets: ["A study found that tree-lined streets are cooler, so the council will focus planting on poorer districts that lack shade."]
  - id: antibiotic-resistance
    difficulty: medium
    prompt: "Antibiotics kill susceptible bacteria, but any that happen to resist the drug survive and multiply. The more often the medicines are used, the faster those strains spread. Taking them for colds, which are caused by viruses, adds to the problem without helping the patient. Doctors therefore try to prescribe them only when they are really needed. What is the tldr?"
    targets: ["Overusing antibiotics spreads resistant bacteria, so doctors try to prescribe them only when necessary."]
  - id: hotel-review
    difficulty: medium
    prompt: "I need a quick summary of this. We chose the hotel for its location, and it really is two minutes from the old town. The staff were kind and breakfast was generous. Unfortunately our room faced a bar that played music until three, and the windows did little to block it. I would stay again, but only in a room overlooking the courtyard."
    targets: ["The hotel has a great location, kind staff and good breakfast, but it was noisy, so the guest would return only to a courtyard room."]
  - id: retail-quarter
    difficulty: medium
    prompt: "Summarize the main point in a sentence or two: A clothing chain reported that sales rose eight percent last quarter, led by strong online orders. Profit nevertheless fell, because shipping costs climbed and customers sent back more items than before. Management plans to charge a small fee for postal returns and to improve its size guides. It has left its forecast for the year unchanged."
    targets: ["The chain's sales rose but profit fell because of shipping costs and returns. It plans a return fee and better size guides."]
  - id: beaver-return
    difficulty: medium
    prompt: "Five years after beavers were released into an upland valley, their dams have created a chain of ponds. Frogs and dragonflies have multiplied, and storm water now reaches the village downstream more slowly, reducing floods. A few farmers have lost strips of pasture to the rising water and will receive payments from the conservation project. Give me a summary of that."
    targets: ["Reintroduced beavers have boosted wildlife and reduced flooding, and farmers who lost pasture will be compensated."]
  - id: spaced-practice
    difficulty: medium
    prompt: "Summarize this: Many students prepare for exams by rereading their notes the night before. This feels productive, but much of the material is soon forgotten. Memory research favors short sessions spread over several weeks, in which learners try to recall answers without looking. The effort of retrieval strengthens memory and shows which topics still need more work."
    targets: ["Spaced study sessions with self-testing produce more lasting learning than last-minute rereading."]
  - id: shipping-containers
    difficulty: medium
    prompt: "Give a short summary of this text: Cargo was once loaded onto ships sack by sack, a job that could keep a vessel in port for weeks. Standard steel containers let cranes move goods directly between ships, trains and trucks. Loading times and theft dropped sharply, and international trade became much cheaper. Many dockworkers, however, lost their jobs as ports needed fewer hands."
    targets: ["Standard containers made shipping faster and cheaper and boosted trade, but cost many dockworkers their jobs."]
  - id: heat-pumps
    difficulty: medium
    prompt: "tldr: A heat pump warms a house by moving heat from the outdoor air rather than burning fuel. It can deliver about three units of heat for each unit of electricity it uses. Installation usually costs more than a gas boiler, and the savings depend on local energy prices and on how well the building is insulated."
    targets: ["Heat pumps heat homes efficiently by moving outdoor heat inside, but cost more to install, and savings vary."]
  - id: lease-renewal
    difficulty: medium
    prompt: "Please summarize the following passage. Your lease ends on the last day of August. We would be glad to renew it for twelve months, with rent rising by three percent to cover higher insurance costs. We will also replace the kitchen windows at no charge. Please tell us your decision by the end of June, or we will begin advertising the apartment."
    targets: ["The landlord offers a one-year renewal with a three percent rent rise and new kitchen windows, and needs an answer by the end of June."]
  - id: hidden-portrait
    difficulty: medium
    prompt: "While preparing a seascape for cleaning, museum conservators took an X-ray and discovered a woman's portrait beneath the waves. Letters show that the artist was short of money that year and often reused canvases. The upper painting will be left intact, but a digital reconstruction of the hidden face will hang beside it next spring. Summarize the text above."
    targets: ["An X-ray revealed a portrait under a seascape on a reused canvas, and the museum will display a digital reconstruction."]
  - id: crop-rotation
    difficulty: medium
    prompt: "Write a brief summary: Planting the same crop in a field every year drains particular nutrients and allows its pests to build up. Rotation breaks that pattern by changing the crop each season. Beans and clover are especially useful, because bacteria in their roots add nitrogen to the soil. Farmers who rotate often need less fertilizer and get steadier harvests."
    targets: ["Crop rotation restores soil nutrients and controls pests, reducing fertilizer use and steadying harvests."]
  - id: night-train
    difficulty: medium
    prompt: "Can you summarize this for me? An overnight train between the capital and the coast is returning after ten years. The operator says travelers increasingly want an alternative to short flights. The trip takes eleven hours, with a choice of seats or private cabins. It will run three times a week at first and become daily if the summer bookings are strong."
    targets: ["A night train from the capital to the coast is returning three times a week as an alternative to flying, and may become daily."]
  - id: phishing-notice
    difficulty: medium
    prompt: "Several employees have received emails that appear to come from payroll and ask them to confirm bank details. The link leads to a fake page designed to steal passwords. Payroll never requests this information by email. Report any such message to the help desk, and change your password immediately if you have already followed the link. What is the tldr?"
    targets: ["Fake payroll emails are trying to steal passwords. Staff should report them and change their password if they clicked the link."]
  - id: ice-cores
    difficulty: medium
    prompt: "I need a quick summary of this. Snow that falls on Antarctica is gradually pressed into ice, trapping small bubbles of air. By drilling deep cores, scientists can sample the atmosphere as it was hundreds of thousands of years ago. The records show that carbon dioxide and temperature have risen and fallen together, and that today's carbon dioxide level exceeds anything in those cores."
    targets: ["Air trapped in Antarctic ice shows that carbon dioxide and temperature moved together in the past and that today's level is higher."]
  - id: marathon-training
    difficulty: medium
    prompt: "Summarize the main point in a sentence or two: New runners often get hurt because they add distance too quickly. The heart and lungs adapt within weeks, while tendons and bones take months. Coaches recommend building up gradually, running most sessions at a pace that allows conversation, and resting at least one day a week. Pain that gets worse during a run is a reason to stop."
    targets: ["New runners can avoid injury by increasing distance gradually, running easily, resting and stopping when pain worsens."]
  - id: lighthouse-story
    difficulty: medium
    prompt: "The old keeper had tended the lighthouse for thirty years when a letter announced that it would be automated. He expected to hate life on the mainland. Then the village teacher asked him to tell her class about storms and shipwrecks. Soon he was visiting every week, and he found that he no longer missed the island. Give me a summary of that."
    targets: ["A lighthouse keeper who lost his job to automation found new purpose telling sea stories to schoolchildren."]
  - id: cafeteria-waste
    difficulty: medium
    prompt: "Summarize this: A university cafeteria weighed its leftovers and found that diners threw away a quarter of the food they took. It removed trays and introduced smaller plates, while still allowing second helpings. Within one term, waste had nearly halved and satisfaction scores were unchanged. The savings now pay for fresh fruit from farms in the region."
    targets: ["A cafeteria nearly halved food waste by removing trays and using smaller plates, without upsetting diners."]
  - id: compound-interest
    difficulty: medium
    prompt: "Give a short summary of this text: With compound interest, savers earn a return on their earlier interest as well as on the original deposit. Growth seems slow at first but speeds up over the decades, so starting early can matter more than saving large sums later. The same process works against borrowers, whose unpaid credit card balances can swell with surprising speed."
    targets: ["Compound interest makes savings grow faster over time, rewarding an early start, but it also makes unpaid debts grow."]
  - id: language-revival
    difficulty: medium
    prompt: "tldr: Only two hundred people, most of them elderly, still speak the island's traditional language. Volunteers have recorded their stories and compiled an online dictionary. Last year a nursery began teaching entirely in the language, and it already has a waiting list. Organizers say the main obstacle is now finding enough fluent adults to work as teachers."
    targets: ["Islanders are reviving their endangered language with recordings, a dictionary and a nursery, but lack fluent teachers."]
  - id: space-debris
    difficulty: medium
    prompt: "Please summarize the following passage. Thousands of dead satellites and rocket parts circle Earth at enormous speeds. Even a small fragment can disable a working spacecraft, and each collision creates more pieces. Space agencies track the larger objects and steer around them. They are also urging operators to bring satellites down after their missions so that useful orbits remain safe."
    targets: ["Space debris threatens working spacecraft, so agencies track it and urge operators to remove old satellites."]
  - id: clinic-reminders
    difficulty: medium
    prompt: "A dental clinic was losing one appointment in eight to patients who failed to turn up. It began sending text reminders two days ahead, with a simple way to cancel. Missed visits dropped by more than half, and canceled slots were offered to people on the waiting list. The average wait for a checkup fell by nine days. Summarize the text above."
    targets: ["Text reminders cut a dental clinic's missed appointments by more than half and shortened waiting times."]
  - id: bread-staling
    difficulty: medium
    prompt: "Write a brief summary: Bread goes stale mainly because its starch slowly forms crystals again after baking, making the crumb firm. This happens fastest at cool temperatures above freezing, so the refrigerator is a poor place for a loaf. Freezing almost stops the process. Warming stale bread in an oven loosens the crystals and makes it soft for a short while."
    targets: ["Bread stales as its starch recrystallizes, which refrigeration speeds up, freezing slows and reheating briefly reverses."]
  - id: ferry-strike
    difficulty: medium
    prompt: "Can you summarize this for me? Ferry crews have called off next week's strike after two days of talks with the operator. The agreement gives them a five percent raise and guarantees longer rest periods between shifts. Union members must still approve it in a ballot. Island businesses, which had feared losing visitors at the start of the season, welcomed the news."
    targets: ["Ferry crews called off their strike after a deal on pay and rest, which union members must still approve."]
  - id: film-review
    difficulty: medium
    prompt: "The film follows two sisters who drive across the desert to sell their late father's house. Both lead performances are excellent, and the landscapes are beautifully photographed. The middle hour drags, however, with a robbery subplot that goes nowhere. Patient viewers will be rewarded by a final scene that is quiet, honest and very moving. What is the tldr?"
    targets: ["The film about two sisters' road trip is well acted and beautiful, with a slow middle but a moving ending."]
  - id: repair-cafe
    difficulty: medium
    prompt: "I need a quick summary of this. Once a month, volunteers gather in a village hall to mend toasters, clothes and bicycles for free. Owners sit beside them and learn how the work is done. About two thirds of the items go home working. Most failures involve gadgets that are glued shut or have no spare parts, which the group wants manufacturers to change."
    targets: ["Volunteers fix most items at a free monthly repair event and teach their owners, but some gadgets are not built to be repaired."]
  - id: earthquake-warning
    difficulty: medium
    prompt: "Summarize the main point in a sentence or two: An earthquake sends out fast, weak waves ahead of the slower ones that cause most damage. Sensors can detect the first waves and transmit an alert before strong shaking arrives. The warning may last only seconds, but that is enough to slow trains and let people take cover. Places very near the epicenter may receive no notice."
    targets: ["Early warning systems detect an earthquake's first waves and give seconds to act, except very near the epicenter."]
  - id: warranty-terms
    difficulty: medium
    prompt: "The warranty covers manufacturing faults in the washing machine for two years from the date of purchase. It excludes damage caused by incorrect installation, commercial use or unauthorized repairs. To make a claim, customers must supply the receipt and serial number. The company will then decide whether to repair the appliance or replace it with a similar model. Give me a summary of that."
    targets: ["The two-year warranty covers repair or replacement for manufacturing faults but not misuse, and claims need a receipt and serial number."]
  - id: octopus-camouflage
    difficulty: medium
    prompt: "Summarize this: An octopus can change its appearance in less than a second. Muscles stretch tiny sacs of pigment in its skin to create patterns, while other muscles raise bumps that resemble rock or seaweed. With no shell for protection, the animal relies on these disguises to escape predators. It also uses them to creep up on crabs."
    targets: ["Octopuses rapidly change their skin color and texture to hide from predators and approach prey."]
  - id: tourist-cap
    difficulty: medium
    prompt: "Give a short summary of this text: A mountain park will limit visitors to two thousand a day from next summer. Crowds have eroded its trails, and parked cars have sometimes blocked ambulances. Hikers will need to reserve a free permit online. Guesthouse owners fear losing trade, but rangers expect many people simply to shift their trips from weekends to quieter weekdays."
    targets: ["A mountain park will cap daily visitors with free permits to ease crowding and erosion, though guesthouses fear lost trade."]
  - id: later-school-start
    difficulty: medium
    prompt: "tldr: A secondary school moved the start of its day from eight to nine. Surveys a year later showed that pupils slept about forty minutes longer and were late less often. Grades improved only slightly. Although some parents struggled with the new commute and sports practice now ends after dark, the governors voted to keep the change."
    targets: ["A later school start gave pupils more sleep and reduced lateness, so it will stay despite scheduling problems."]
  - id: theater-restoration
    difficulty: medium
    prompt: "Please summarize the following passage. A theater that stood empty for twenty years has reopened following a campaign by local residents. Donations and a heritage grant paid to repair the roof, restore the painted ceiling and add wheelchair access. The building will host plays and films in the evenings, while its rehearsal rooms will be rented cheaply to youth groups by day."
    targets: ["A long-empty theater has been restored with donations and a grant, and has reopened for shows and youth groups."]
  - id: congestion-charge
    difficulty: hard
    prompt: "A year after the city began charging drivers to enter its center, traffic there has fallen by eighteen percent and buses run noticeably faster. Air quality has improved inside the zone, although monitors on the boundary roads show slightly more pollution as some drivers go around it. Shopkeepers had predicted a collapse in trade, yet card spending is roughly unchanged. The strongest remaining objection concerns night workers on low wages, who have few alternatives to driving. The council proposes to use part of the revenue for overnight buses rather than grant exemptions, which it considers difficult to enforce. Summarize the text above."
    targets: ["The congestion charge cut central traffic and pollution without hurting trade, though boundary roads worsened slightly. The council proposes night buses to help low-paid workers."]
  - id: drug-trial
    difficulty: hard
    prompt: "Write a brief summary: A trial assigned two thousand adults with frequent migraines to either a new drug or a placebo for six months. Those taking the drug had four fewer headache days a month, compared with three fewer in the placebo group. The difference was statistically significant, but independent reviewers questioned whether patients would notice it. Nausea was twice as common with the drug and led many participants to withdraw. A larger benefit appeared among younger patients, although that comparison was not planned in advance, and the authors say it must be tested in a separate study."
    targets: ["A new migraine drug only slightly outperformed a placebo and caused more nausea. A possible larger benefit in younger patients needs further study."]
  - id: retry-storm
    difficulty: hard
    prompt: "Can you summarize this for me? The payment outage began when a routine database change slowed one query from milliseconds to several seconds. That alone would have caused only delays. However, each application server retried failed requests immediately, multiplying the load until the database stopped responding altogether. Engineers first suspected a network fault and lost forty minutes investigating it. Reversing the change did not help until they also blocked incoming traffic and restored it gradually. The review concluded that the retry policy was the main weakness and recommended increasing delays between attempts, along with testing changes on realistic volumes of data."
    targets: ["A slow database query became a payment outage because immediate retries overloaded the system. The review recommended retry delays and more realistic testing."]
  - id: abandoned-city
    difficulty: hard
    prompt: "Historians long blamed invaders for the abandonment of an ancient river city, pointing to a layer of ash near its gate. New excavations complicate that account. The ash predates the final occupation by a century, and no weapons or mass graves have been found. Lake sediments instead record decades of weak rainfall, while the latest houses were smaller and contained fewer imported goods. Villages in the wetter hills grew during the same period. The excavators argue that residents left gradually as farming and trade declined, though they caution that most of the site remains unexplored. What is the tldr?"
    targets: ["New evidence suggests that the ancient city was abandoned gradually because of drought and declining trade, rather than invasion, though much is unexcavated."]
  - id: rate-decision
    difficulty: hard
    prompt: "I need a quick summary of this. The central bank left interest rates unchanged, despite a fall in headline inflation from six percent to three. Most of that decline came from cheaper energy, while wages and the prices of services are still rising quickly. Two of the nine committee members voted for a cut, citing weak construction and growing business failures. The majority replied that easing too soon could force more painful increases later. Because earlier rises are still reaching households as fixed mortgages expire, the bank expects spending to slow further and indicated that cuts could follow if wage growth moderates."
    targets: ["The central bank held rates because wage and service inflation remain high despite lower headline inflation. It may cut later if wage growth slows."]
  - id: fire-suppression
    difficulty: hard
    prompt: "Summarize the main point in a sentence or two: For much of the last century, managers of dry pine forests put out every fire as quickly as possible. The policy protected timber in the short term, but it allowed dead wood and young trees to accumulate where frequent mild fires had once cleared them. Blazes now climb into the canopy and kill even the oldest trees. Thinning followed by controlled burning can reduce that danger. Such work is expensive, produces unwelcome smoke and must be repeated, while a warming climate is changing the periods in which crews can safely carry it out."
    targets: ["Decades of fire suppression built up fuel and made forest fires more severe. Thinning and controlled burns help but are costly and hard to carry out."]
  - id: hiring-model
    difficulty: hard
    prompt: "A company trained a screening model on ten years of hiring decisions, hoping to make recruitment more consistent. An audit found that it rated women lower than equally qualified men, even though gender had been removed from the applications. The model had learned to use career breaks and membership of certain clubs as substitutes. Deleting those details narrowed the gap but did not close it, because the historical decisions were themselves biased. The company has suspended the tool and is trying structured interviews and work samples, with outcomes reviewed every quarter by an outside team. Give me a summary of that."
    targets: ["A hiring model learned bias against women from past decisions even with gender removed. The company suspended it in favor of structured, externally reviewed assessments."]
  - id: dam-removal
    difficulty: hard
    prompt: "Summarize this: When an obsolete dam was removed, the first results alarmed nearby residents. Decades of trapped sediment clouded the river, smothered insect habitat and forced a town to upgrade its water intake. Within three years, however, floods had carried most of the material to the coast, where it rebuilt an eroding beach. Salmon now spawn in tributaries that had been unreachable for a century, although their numbers remain far below historical levels. Scientists regard the project as a success but say that future removals should budget for early disruption and avoid promising a rapid recovery."
    targets: ["Removing the dam caused short-term sediment problems but later rebuilt a beach and let salmon return. Scientists call it a success with a slow recovery."]
  - id: rent-limits
    difficulty: hard
    prompt: "Give a short summary of this text: A study of one city's rent limits found that tenants in covered apartments were much more likely to remain in their neighborhoods, with older residents benefiting most. Owners, meanwhile, converted some of those buildings into homes for sale, shrinking the rental supply. Rents in uncovered buildings rose as newcomers competed for fewer vacancies. Some protected tenants also stayed in apartments that no longer suited them, since moving meant losing the discount. The authors conclude that the policy provided real stability but shifted its cost to future renters, and they recommend pairing it with more construction."
    targets: ["Rent limits gave existing tenants stability but reduced supply and raised rents for newcomers. The authors recommend building more housing too."]
  - id: exoplanet-signal
    difficulty: hard
    prompt: "tldr: Astronomers reported signs of water vapor around a small planet after watching starlight dim as the planet crossed its star. The claim drew attention because the planet may be cool enough for oceans. A second team has now shown that dark, cool spots on the star could produce nearly the same signal, with no planetary atmosphere at all. Both explanations fit the available measurements. The groups have agreed to observe further crossings at shorter wavelengths, where the two predictions differ, and they stress that neither the original result nor the new analysis says anything about life."
    targets: ["Apparent water vapor on a small planet might instead come from spots on its star. Further observations are planned to tell the explanations apart."]
  - id: supplier-contract
    difficulty: hard
    prompt: "Please summarize the following passage. Under the proposed agreement, the supplier will deliver packaging at fixed prices for three years, provided that the buyer orders a minimum quantity each quarter. Prices may be renegotiated only if the cost of paper rises by more than fifteen percent. Late deliveries earn the buyer a credit, except when caused by natural disasters. Either party may terminate after a serious breach that remains uncorrected for thirty days. The legal team considers most terms reasonable but warns that the minimum order exceeds the buyer's current needs and advises reducing it before anyone signs."
    targets: ["The three-year packaging contract fixes prices in return for minimum orders. Lawyers find it mostly reasonable but advise lowering the minimum before signing."]
  - id: grid-storage
    difficulty: hard
    prompt: "Solar farms now produce more electricity at midday than the region can use, yet gas plants still meet the evening peak. Batteries are beginning to close that gap by storing a few hours of output, and their falling price has attracted investors. They are much less suited to the dark, windless weeks of winter, when energy must be held for far longer. Planners are comparing hydrogen, pumped water and stronger links to neighboring grids. Their report argues that no single option will suffice and that encouraging customers to shift demand is the cheapest first step. Summarize the text above."
    targets: ["Batteries can shift solar power to the evening but cannot cover long winter shortfalls. Planners recommend a mix of options, starting with flexible demand."]
  - id: replication-project
    difficulty: hard
    prompt: "Write a brief summary: A group of laboratories repeated twenty well-known psychology experiments, using larger samples and publishing their analysis plans beforehand. Only nine produced clear effects in the original direction, and those effects were about half as large as first reported. The organizers found no sign of fraud. They blamed small studies, flexible analysis and journals' preference for surprising results. Some original authors countered that changes in culture and setting could explain the failures. Results varied little between the participating countries, however, and several journals have since agreed to accept studies on their methods before outcomes are known."
    targets: ["Fewer than half of twenty psychology findings replicated, with smaller effects, probably because of weak methods and publication bias. Some journals are changing how they accept studies."]
  - id: fishery-quotas
    difficulty: hard
    prompt: "Can you summarize this for me? The coastal fishery once opened for only a few days a year, prompting crews to race out in dangerous weather and flood the market with their catch. Regulators replaced the short season with individual quotas that could be used at any time or sold. Accidents declined, prices improved and the stock began to recover. Over the next decade, though, a few large firms bought most of the rights, leaving young fishers to lease them at high cost. Officials now want to cap ownership and reserve a share for small ports without abandoning the system."
    targets: ["Tradable quotas made the fishery safer and healthier but concentrated rights in large firms. Officials want ownership caps and a share for small ports."]
  - id: translating-poetry
    difficulty: hard
    prompt: "A translator of poetry can rarely preserve meaning, rhythm and rhyme at once. Keeping the rhyme may require adding images the poet never used, while a literal version can lose the music that made the poem worth reading. Cultural references create another problem, since a footnote explains a joke only by interrupting it. Some critics conclude that the task is impossible. The essayist takes a different view, comparing translations to performances of a musical score: each reveals certain qualities and hides others, so readers learn more from several versions than from searching for a definitive one. What is the tldr?"
    targets: ["Translating poetry always involves trade-offs between meaning and form. The essayist sees translations as performances and recommends reading several."]
  - id: hospital-flow
    difficulty: hard
    prompt: "I need a quick summary of this. Facing long waits in its emergency department, a hospital added treatment rooms and hired more nurses. Waiting times barely changed. A subsequent review showed that patients were being assessed promptly but could not move upstairs, because ward beds were occupied by people who were ready to leave and lacked care at home. The hospital then funded temporary home support and arranged for its pharmacy to prepare discharge medicines a day earlier. Emergency waits fell by a third within six months, with no increase in readmissions, although managers warn that funding for the program expires next spring."
    targets: ["Expanding the emergency department did not cut waits because delayed discharges were blocking beds. Speeding up discharge cut waits by a third, but its funding is temporary."]
  - id: inherited-orchard
    difficulty: hard
    prompt: "Summarize the main point in a sentence or two: She returned to the orchard intending to sell it before winter. Her brother, who had stayed to nurse their father, said little and went on pruning. While sorting papers for the buyer, she discovered that he had been paying the farm's debts from his own wages for years, including the loan that had sent her to university. At supper she meant to thank him but managed only to ask when the new trees would bear fruit. Five years, he said. The next morning she canceled the appointment with the buyer and asked where he kept the spare ladder."
    targets: ["A woman plans to sell the family orchard but learns that her brother paid its debts and her education loan. She cancels the sale and stays to help."]
  - id: open-source-upkeep
    difficulty: hard
    prompt: "Thousands of businesses relied on a small software library maintained by two unpaid volunteers. When a serious flaw was disclosed, many demanded an immediate fix, though almost none had ever contributed. The volunteers released a patch within days, but some companies took months to install it because they did not know which products contained the library. Donations surged and then faded. An industry report argues that occasional gifts cannot secure such shared infrastructure, and calls for steady funding of maintainers together with accurate inventories of the components that each company ships to its customers. Give me a summary of that."
    targets: ["A flaw in a widely used volunteer-run library exposed weak support and poor tracking of dependencies. A report calls for steady funding and component inventories."]
  - id: coastal-retreat
    difficulty: hard
    prompt: "Summarize this: Engineers have offered a seaside town two ways to deal with worsening floods. A higher wall would protect every house for perhaps thirty years, but it would hasten the loss of the beach on which tourism depends and eventually need rebuilding. Buying the lowest streets and restoring marshland would cost more initially while giving longer protection to everyone else. Residents of those streets say the valuations ignore their community ties. The council has chosen to repair the existing wall for now and offer voluntary buyouts, a compromise that critics believe may leave scattered households exposed."
    targets: ["Choosing between a higher sea wall and retreat, the town opted for wall repairs and voluntary buyouts. Critics fear some households will remain at risk of floods."]
  - id: tutoring-scale
    difficulty: hard
    prompt: "Give a short summary of this text: A pilot program gave struggling pupils daily mathematics tutoring in pairs and produced gains equal to several months of schooling. Encouraged, the government expanded it nationwide. To contain costs and cope with a shortage of tutors, many schools formed groups of six and moved sessions online after hours. Attendance dropped, especially among poorer children, and the national evaluation found little overall benefit. Schools that retained the original format, however, achieved results close to those of the pilot. The evaluators recommend serving fewer pupils intensively instead of spreading a weakened version across the whole system."
    targets: ["Intensive tutoring worked in a pilot but showed little benefit when diluted for national expansion. Evaluators recommend keeping the original format for fewer pupils."]
  - id: lean-inventory
    difficulty: hard
    prompt: "tldr: For years an appliance maker kept only a few days of parts in stock, saving heavily on storage. It believed it was protected against disruption because it bought control boards from three suppliers. A flood then revealed that all three depended on the same chip factory, and production stopped for seven weeks. The lost sales exceeded a decade of inventory savings. Rather than stockpile everything, the company has traced its supply chain to the raw materials, built reserves of the few parts that are hard to replace, and redesigned its boards to accept alternative chips."
    targets: ["A flood halted an appliance maker whose suppliers all relied on one chip factory. It has since mapped its supply chain, stocked critical parts and allowed for alternative chips."]
  - id: artifact-return
    difficulty: hard
    prompt: "Please summarize the following passage. A museum has agreed to transfer ownership of forty ceremonial carvings to the country from which soldiers seized them over a century ago. Trustees previously argued that the objects were safer and more widely seen where they were. Their position changed after archivists found a diary describing the looting and a new gallery opened near the original site. Thirty carvings will travel home next year, while ten will remain on a renewable loan. Campaigners welcomed the agreement but noted that thousands of other items in the collection have never had their origins properly investigated."
    targets: ["A museum will give up ownership of forty looted carvings, returning thirty and keeping ten on loan. Campaigners note that many other objects remain uninvestigated."]
  - id: screening-paradox
    difficulty: hard
    prompt: "After a region introduced widespread scans for a slow-growing cancer, diagnoses tripled and the share of patients surviving five years rose sharply. Officials initially celebrated. Yet the number of people dying from the disease each year stayed the same. Researchers explain that the scans mostly found small tumors that would never have caused symptoms, while earlier detection lengthened measured survival without necessarily extending life. Many patients nevertheless underwent surgery and suffered lasting complications. A review panel now advises against scanning people at ordinary risk and suggests monitoring small tumors instead of removing them immediately. Summarize the text above."
    targets: ["Mass cancer screening raised diagnoses and apparent survival without reducing deaths, leading to needless surgery. A panel advises against routine scans and favors monitoring small tumors."]
  - id: irrigation-rebound
    difficulty: hard
    prompt: "Write a brief summary: To protect a shrinking aquifer, a province paid farmers to replace flood irrigation with drip lines. Each field needed less pumped water, and harvests improved. The water table, however, continued to fall. Farmers had used the savings to irrigate additional land and plant thirstier crops, and much of the water previously described as wasted had in fact been seeping back underground. Hydrologists say that the equipment is valuable but cannot conserve water by itself. They propose metering wells and setting a firm limit on total consumption, with assistance for the smallest farms during the transition."
    targets: ["Drip irrigation subsidies failed to save the aquifer because farmers expanded and less water seeped back. Experts propose metering and a cap on total water use."]
  - id: eyewitness-memory
    difficulty: hard
    prompt: "Can you summarize this for me? Jurors tend to trust a witness who identifies a suspect with confidence, but confidence can change long after a crime. Repeated questioning, news photographs and an approving remark from an officer may turn a hesitant guess into sincere certainty. Research suggests that the first identification is much more informative, provided the lineup is fair and the person running it does not know who the suspect is. Reformers therefore do not ask courts to discard eyewitness evidence. They want police to record that initial choice and the witness's certainty at the time, before either can be influenced."
    targets: ["Eyewitness confidence can be inflated by later influences, so reformers want police to run fair, blind lineups and record the first identification and its certainty."]
  - id: local-newspaper
    difficulty: hard
    prompt: "When a county's only newspaper closed, residents expected to get the same information from social media. Announcements and sports results did move online, but nobody continued attending council meetings or examining contracts. Over the following years fewer candidates stood for office, turnout fell and public borrowing became more expensive than in comparable counties. Researchers cannot rule out the effect of a weakening local economy, though the timing points to the loss of scrutiny. A nonprofit newsletter has recently restored some coverage, but its two reporters depend on a grant that will soon run out. What is the tldr?"
    targets: ["The closure of a local newspaper was followed by less oversight, lower civic participation and higher borrowing costs. A nonprofit has partly filled the gap with insecure funding."]
  - id: bridge-inspection
    difficulty: hard
    prompt: "I need a quick summary of this. Inspectors had rated the footbridge as sound only months before one of its cables snapped. The inquiry found that they had followed the required procedure, which involved looking at exposed surfaces. Salt water had meanwhile entered a sealed anchorage through a blocked drain and corroded the steel from within. Maintenance workers had twice reported rust stains, but their notes went into a system that engineers did not use. Declining to blame individuals, the inquiry called for internal scans of similar bridges, a shared record of defects and designs that leave critical parts accessible."
    targets: ["A footbridge cable failed from hidden corrosion that visual inspections missed and unshared reports did not flag to engineers. The inquiry urged internal scans, shared records and accessible designs."]
  - id: streaming-royalties
    difficulty: hard
    prompt: "Summarize the main point in a sentence or two: Most music streaming services pool subscription revenue and divide it according to each recording's share of total plays. As a result, a light listener's fee may largely go to stars that person never hears. An alternative would distribute each subscriber's payment only among the artists that subscriber plays. Simulations suggest this would modestly help specialist genres and make some kinds of fraud less profitable. It would do little for musicians with very small audiences, however, and would leave label contracts untouched. Analysts conclude that the reform might be fairer without transforming most performers' incomes."
    targets: ["Paying streaming royalties by each subscriber's listening could be fairer and help niche genres, but would change little for most musicians' incomes."]
  - id: island-rats
    difficulty: hard
    prompt: "Rats that arrived on ships had nearly eliminated the seabirds of a remote island by eating their eggs. After conservationists removed the rodents, nesting colonies slowly returned, as expected. More surprising changes followed offshore. Droppings from birds that fed in the open ocean washed nutrients onto the surrounding reef, where fish grew faster and damaged coral recovered sooner than near islands still infested. The researchers caution that this cannot protect reefs from continued warming. They argue nonetheless that land and sea should be managed together, and that boats must be checked to prevent reinvasion. Give me a summary of that."
    targets: ["Removing rats brought seabirds back to an island, and their nutrients helped the nearby reef. Researchers urge managing land and sea together, though warming remains a threat."]
  - id: remote-mentoring
    difficulty: hard
    prompt: "Summarize this: An engineering company examined three years of records before deciding on its office policy. Experienced staff completed slightly more work at home and were less likely to resign when given the choice. New graduates, by contrast, received less feedback and took longer to work independently when their teammates were elsewhere. Simply requiring attendance had not helped, because people came in on different days and still met by video. The company will now ask each team to share two office days a week and will count mentoring in promotions, acknowledging that it reduces senior employees' own output."
    targets: ["Remote work suited experienced staff but slowed the development of graduates. The company will set two shared office days per team and reward mentoring."]
