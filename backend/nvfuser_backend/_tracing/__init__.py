"""From Dynamo's graph to ATen graphs, through AOTAutograd."""
