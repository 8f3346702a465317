//! The agents that reeval drives, and their common transcript.
