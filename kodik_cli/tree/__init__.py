"""One model of a tree of files: snapshots, and the changes that lead from one to another."""
