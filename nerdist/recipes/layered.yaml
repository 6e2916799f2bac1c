# Ju, Miwa and Ananiadou 2018, "A Neural Layered Model for Nested Named Entity Recognition".
layered: true
