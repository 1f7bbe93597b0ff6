---
dependencies: [jobledger]
