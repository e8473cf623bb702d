from django.urls import path

from dashboard.api.outlook import changes, forecast, usage

urlpatterns = [
    path("clusters/<str:cluster>/changes/", changes.Changes.as_view(), name="changes"),
    path("clusters/<str:cluster>/forecast/", forecast.Forecast.as_view(), name="forecast"),
    path("clusters/<str:cluster>/usage/", usage.ClusterUsage.as_view(), name="usage"),
    path("usage/", usage.FleetUsage.as_view(), name="fleet-usage"),
]
