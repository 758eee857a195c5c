"""The specs of classifiers, and the shapes of their answers."""
