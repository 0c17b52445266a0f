# `rubric: two-track`. To change it, copy this file beside your cases as _two-track.yaml.
# A dimension is scored by the checks that name it, and by the judge if it has a description.
threshold: 0.8
tracks:
  - name: engineering
    weight: 0.4
    dimensions:
      - name: tool_choice
      - name: arguments
      - name: efficiency
      - name: error_handling
  - name: capability
    weight: 0.6
    dimensions:
      - name: actionability
        description: The user can act on the answer, since it gives the facts or steps asked for.
      - name: summary_quality
        description: What it sums up is faithful to its source, has the main points, and is short.
      - name: retrieval_relevance
        description: The searches fit the request, and the answer uses only results that bear on it.
      - name: saved_quality
        description: What the tool calls save is accurate, complete and clear to a later reader.
      - name: interaction
        description: It grasps the user's intent, asks where that is unclear, and says what it did.
