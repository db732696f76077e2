"""libnd4j and ND4J: graph profiles, SameDiff traces and workspace statistics."""

RUNTIME = "nd4j"
