# Name the city in a customer's message, and say nothing else. The cases are model-written.
defaults:
  prompt: "{{ message }}"
  params: {max_tokens: 12, stop: "\n"}
  must: [{equals: "{{ city }}"}]
cases:
  - {id: lisbon, vars: {city: Lisbon, message: "We land in Lisbon on Friday and need a taxi."}}
  - {id: vienna, vars: {city: Vienna, message: "Is breakfast included at our hotel in Vienna?"}}
  - {id: oslo, vars: {city: Oslo, message: "My suitcase never arrived in Oslo."}}
  - {id: dublin, vars: {city: Dublin, message: "Please move my Dublin trip to next month."}}
  - {id: prague, vars: {city: Prague, message: "Can we add a third night in Prague?"}}
  - {id: madrid, vars: {city: Madrid, message: "I left my passport at the desk in Madrid."}}
  - {id: tokyo, vars: {city: Tokyo, message: "How early should I get to the airport in Tokyo?"}}
  - {id: cairo, vars: {city: Cairo, message: "The guide in Cairo was wonderful, thank you."}}
  - {id: venice, vars: {city: Venice, message: "We would like a room with a view in Venice."}}
  - {id: zurich, vars: {city: Zurich, message: "Our train to Zurich has been cancelled."}}
  - {id: istanbul, vars: {city: Istanbul, message: "Do I need a visa for two days in Istanbul?"}}
  - {id: toronto, vars: {city: Toronto, message: "My mother needs a wheelchair when we reach Toronto."}}
  - {id: berlin, vars: {city: Berlin, message: "I was charged twice for the Berlin tour."}}
  - {id: sydney, vars: {city: Sydney, message: "Could you send the tickets for Sydney again?"}}
  - {id: chicago, vars: {city: Chicago, message: "We missed our connection in Chicago."}}
  - {id: brussels, vars: {city: Brussels, message: "Is there parking near the flat in Brussels?"}}
  - {id: singapore, vars: {city: Singapore, message: "The children loved the zoo in Singapore."}}
  - {id: denver, vars: {city: Denver, message: "Please cancel the rental car in Denver."}}
  - {id: athens, vars: {city: Athens, message: "What time is check-in at the Athens hostel?"}}
  - {id: helsinki, vars: {city: Helsinki, message: "I am stuck in Helsinki because of the snow."}}
  - {id: edinburgh, vars: {city: Edinburgh, message: "Two adults and a dog are going to Edinburgh in May."}}
  - {id: miami, vars: {city: Miami, message: "The pool at our place in Miami is closed."}}
  - {id: warsaw, vars: {city: Warsaw, message: "Can I get a receipt for my stay in Warsaw?"}}
  - {id: budapest, vars: {city: Budapest, message: "Nobody met us at the station in Budapest."}}
  - {id: bangkok, vars: {city: Bangkok, message: "We want a vegetarian dinner on our last night in Bangkok."}}
  - {id: nairobi, vars: {city: Nairobi, message: "My flight home from Nairobi leaves at midnight."}}
  - {id: stockholm, vars: {city: Stockholm, message: "Is the ferry from Stockholm still running?"}}
  - {id: seattle, vars: {city: Seattle, message: "I booked the wrong dates for Seattle."}}
  - {id: naples, vars: {city: Naples, message: "Our room in Naples has no hot water."}}
  - {id: lima, vars: {city: Lima, message: "Please add insurance to the Lima booking."}}
