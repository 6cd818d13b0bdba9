"use strict";

const domNode = document.getElementById("api");
// Without the null, Swagger UI would send the description to an online validator.
SwaggerUIBundle({ domNode, url: domNode.dataset.spec, validatorUrl: null, defaultModelsExpandDepth: 0 });
